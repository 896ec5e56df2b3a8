"""The CPU time and the memory of processes that this one has started, however indirectly."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def find(*words: str) -> list[int]:
    """Those whose program is the first word, and which have the others as arguments."""
    found = []
    for pid in descendants(os.getpid()):
        with suppress(FileNotFoundError, ProcessLookupError):
            program, *arguments = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if Path(program).name == words[0] and set(words[1:]) <= set(arguments):
                found.append(pid)
    if not found:
        raise RuntimeError(f"`{' '.join(words)}` is not running")
    return found


def descendants(pid: int) -> Iterator[int]:
    with suppress(FileNotFoundError, ProcessLookupError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                yield child
                yield from descendants(child)


def cpu_ms(pids: list[int]) -> float:
    # This is the clock that `clock_getcpuclockid` gives. It counts threads that have ended too.
    return 1e3 * sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def private_bytes(pids: list[int]) -> int:
    """Resident, without the files that all VMs share."""
    lines = [it for pid in pids for it in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return sum(int(it.split()[1]) << 10 for it in lines if it.startswith(("RssAnon", "RssShmem")))
