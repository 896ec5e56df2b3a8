"""Compiles the (source, path in the guest, output) triples in the JSON file that it is given.

The bytecode is marked as unchecked, so importing it never reads the source. A dot on standard
output reports each file.
"""

import json
import os
import py_compile
import sys

with open(sys.argv[1], encoding="utf-8") as jobs:
    for source, guest_path, output in json.load(jobs):
        # A file that does not compile gets no bytecode, and fails on import as it does natively.
        py_compile.compile(
            source,
            output,
            guest_path,
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
            quiet=2,
        )
        os.write(1, b".")
