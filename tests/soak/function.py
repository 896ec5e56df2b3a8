"""Does what its event names, and gives what the caller can check."""

import hashlib

import hushfire_store

calls = 0


def handler(event):
    global calls
    calls += 1
    if isinstance(event, bytes):
        return hashlib.sha256(event).digest()
    verb, argument = event
    if verb == "write":
        return hushfire_store.write("file", argument.encode())
    if verb == "read":
        return hushfire_store.read(argument).decode()
    if verb == "hog":
        kept = []
        while True:
            kept.append(b"x" * 2**20)
    if verb == "raise":
        raise ValueError(argument)
    return [calls, argument]
