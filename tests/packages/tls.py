"""As a script, an HTTPS server on the loopback that prints its port. As a function, a client."""

import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def handler(event):
    import requests

    url = f"https://localhost:{event['port']}/"
    answer = requests.post(url, data=b"ab" * 500_000, verify="certificate.pem", timeout=100)
    try:
        return requests.get(url, timeout=100).text
    except requests.exceptions.SSLError:
        return [answer.status_code, answer.content == b"AB" * 500_000, "unknown issuer refused"]


class Shouter(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.upper())


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("function/certificate.pem", "key.pem")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Shouter)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()
