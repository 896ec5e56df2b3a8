"""Prints, as JSON, what the interpreter that runs it is and where its library lies."""

import _json  # noqa: F401  (the shim imports it, so it counts among the first files)
import sys

first_files = [getattr(module, "__file__", None) for module in list(sys.modules.values())]

import json  # noqa: E402
import os  # noqa: E402
import zoneinfo  # noqa: E402

library = os.path.dirname(os.__file__)
json.dump(
    {
        "library": library,
        "library_in_prefix": os.path.relpath(library, sys.base_prefix),
        "extensions": next(path for path in sys.path if path.endswith("lib-dynload")),
        "time_zones": next(filter(os.path.isdir, zoneinfo.TZPATH), None),
        "cache_tag": sys.implementation.cache_tag,
        "first_files": [path for path in first_files if path],
    },
    sys.stdout,
)
