"""Draws from the standard library's generators, each of them made and used before the fork."""

import mmap
import os
import random
import secrets
import ssl
import tempfile
import uuid

MADV_WIPEONFORK = 18


class Dice(random.Random):
    __hash__ = None


def temporary_name() -> str:
    with tempfile.NamedTemporaryFile() as file:
        return file.name


def pooled() -> str:
    """As BoringSSL and the kernel's vDSO keep their state."""
    if pool[:] == bytes(len(pool)):
        pool[:] = os.urandom(len(pool))
    return pool[:16].hex()


pool = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
pool.madvise(MADV_WIPEONFORK)
seeded_later, restored = random.Random(), random.Random()
seeded_later.seed(1)
restored.setstate(seeded_later.getstate())
FRESH = {
    "the global generator": random.random,
    "Random()": random.Random().random,
    "a subclass": Dice().random,
    # It makes two variates at a time, so one is in store at the fork.
    "gauss": lambda generator=random.Random(): generator.gauss(0, 1),  # noqa: B008
    "secrets": secrets.token_hex,
    "uuid": lambda: uuid.uuid4().hex,
    "tempfile": temporary_name,
    "OpenSSL": lambda: ssl.RAND_bytes(16).hex(),
    "MADV_WIPEONFORK": pooled,
}
SEEDED = {
    "Random(1)": random.Random(1).random,
    "seed(1)": seeded_later.random,
    "setstate": restored.random,
}


def handler(_event: object) -> list[dict[str, object]]:
    return [{name: draw() for name, draw in kind.items()} for kind in (FRESH, SEEDED)]


handler(None)
