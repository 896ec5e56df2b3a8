"""The peer for chains: one CPython sends a buffer to another, over TLS on loopback.

Usage: tls_hop.py SIZE

For each line on standard input it prints the nanoseconds from the send until the receiver, having
compared every byte, has answered.
"""

import os
import socket
import ssl
import subprocess
import sys
import tempfile
from time import perf_counter_ns


def contexts() -> tuple[ssl.SSLContext, ssl.SSLContext]:
    with tempfile.NamedTemporaryFile() as pem:
        request = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout /dev/stdout"
        pem.write(subprocess.check_output(["openssl", *request.split()], stderr=subprocess.DEVNULL))
        pem.flush()
        server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.load_cert_chain(pem.name)
        return server, ssl.create_default_context(cafile=pem.name)


def receive(stream: ssl.SSLSocket, expected: bytes) -> None:
    buffer = memoryview(bytearray(len(expected)))
    filled = 0
    while count := stream.recv_into(buffer[filled:]):
        filled = (filled + count) % len(buffer)
        if filled == 0:
            stream.sendall(bytes([expected.startswith(buffer)]))


def main() -> None:
    data = b"x" * int(sys.argv[1])
    server, client = contexts()
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if os.fork() == 0:
        receive(server.wrap_socket(listener.accept()[0], server_side=True), data)
        return
    plain = socket.create_connection(listener.getsockname())
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with client.wrap_socket(plain, server_hostname="localhost") as stream:
        for _ in sys.stdin:
            start = perf_counter_ns()
            stream.sendall(data)
            if stream.recv(1) != b"\1":
                sys.exit("the receiver got other bytes")
            print(perf_counter_ns() - start, flush=True)
    os.wait()


if __name__ == "__main__":
    main()
