"""The peer for calls: a ready CPython that forks for each one. No VM, encryption or attestation.

Usage: fork_server.py FUNCTION.py

For each line of JSON on standard input it prints the nanoseconds from the fork to the result, those
from the fork until the child is reaped, and the result.
"""

import gc
import json
import os
import runpy
import sys
from collections.abc import Callable
from time import perf_counter_ns


def call(handler: Callable[[object], object], request: str) -> tuple[int, int, bytes]:
    reader, writer = os.pipe()
    start = perf_counter_ns()
    child = os.fork()
    if child == 0:
        os.write(writer, json.dumps(handler(json.loads(request))).encode())
        os._exit(0)
    os.close(writer)
    result = os.read(reader, 4096)
    answered = perf_counter_ns()
    os.waitpid(child, 0)
    reaped = perf_counter_ns()
    os.close(reader)
    return answered - start, reaped - start, result


def main() -> None:
    handler = runpy.run_path(sys.argv[1])["handler"]
    # As in a zygote: one-time work is done before any fork, and the collector dirties no page.
    json.dumps(handler(json.loads('{"number": 0}')))
    gc.freeze()
    for request in sys.stdin:
        to_result, to_reaped, result = call(handler, request)
        print(to_result, to_reaped, result.decode(), flush=True)


if __name__ == "__main__":
    main()
