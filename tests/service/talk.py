"""Talks to an echo server in several ways. Returns whether all came back, or an error's name."""

import asyncio
import errno
import os
import socket
import threading


def small(address):
    with socket.create_connection(address, timeout=100) as connection:
        connection.sendall(b"hello")
        return connection.recv(5) == b"hello" and connection.getpeername() == address


def large(address):
    sent, connection = os.urandom(3 << 20), socket.create_connection(address)

    def send():
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send).start()
    return connection.makefile("rb").read() == sent


def asynchronous(address):
    async def one(line):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(line)
        return await reader.readline() == line

    async def several():
        return all(await asyncio.gather(*(one(b"%d\n" % number) for number in range(8))))

    return asyncio.run(several())


def wait(address):
    return socket.create_connection(address).recv(1)


def attempt(talk, address):
    try:
        return talk(address)
    except OSError as error:
        return errno.errorcode[error.errno]


def handler(event):
    how, endpoint = event
    host, port = endpoint.split(":")
    return attempt(globals()[how], (host, int(port)))
