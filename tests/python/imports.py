"""Lists the standard library's modules that can be imported, natively or as a function."""

import contextlib
import importlib
import io
import json
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterable, Iterator

# Test suites, the site's own settings, and modules that open a browser or a window when imported.
LEFT_OUT = {"test", "tests", "sitecustomize", "antigravity", "idlelib", "turtledemo", "__main__"}
# These call `ctypes.util.find_library`, which starts other programs.
LEFT_OUT |= {"_ios_support", "_minimal_curses"}


def importable(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if name.rpartition(".")[2] in LEFT_OUT:
            continue
        try:
            module = importlib.import_module(name)
        except Exception as error:  # noqa: BLE001  (an import can raise anything)
            print(f"{name}: {error!r}", file=sys.stderr)
            continue
        yield name
        children = pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}.")
        yield from importable(child.name for child in children)


def handler(_event: object) -> list[str]:
    warnings.simplefilter("ignore")
    names = [*sys.builtin_module_names, *(module.name for module in pkgutil.iter_modules())]
    with contextlib.redirect_stdout(io.StringIO()):
        return sorted(importable(names))


if __name__ == "__main__":
    os.write(1, json.dumps(handler(None)).encode())
