"""Compiles sources from standard input, and writes their bytecode to standard output.

A source is two fields, its path in the guest and its bytes, and its bytecode is one. Each field
follows its length in 8 bytes. The bytecode is marked as unchecked, so importing it never reads the
source.
"""

import marshal
import os
import sys
from importlib.util import MAGIC_NUMBER, source_hash

UNCHECKED_HASH = (1).to_bytes(4, "little")


def read_field() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "little"))


def bytecode(path: str, source: bytes) -> bytes:
    try:
        code = compile(source, path, "exec", dont_inherit=True, optimize=0)
        return MAGIC_NUMBER + UNCHECKED_HASH + source_hash(source) + marshal.dumps(code)
    except (SyntaxError, ValueError, RecursionError):
        # It fails on import, as it does natively.
        return b""


while name := read_field():
    compiled = bytecode(os.fsdecode(name), read_field())
    sys.stdout.buffer.write(len(compiled).to_bytes(8, "little") + compiled)
    sys.stdout.buffer.flush()
