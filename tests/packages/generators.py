"""Draws from the generators of numpy and cryptography, each made and used before the fork."""

import numpy as np
import scipy.stats
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

generator, legacy, sequence = (
    np.random.default_rng(),
    np.random.RandomState(),
    np.random.SeedSequence(),
)
child, philox = generator.spawn(1)[0], np.random.Generator(np.random.Philox())
FRESH = {
    "the global generator": np.random.standard_normal,
    "scipy": scipy.stats.uniform.rvs,
    "default_rng()": generator.random,
    "its child": child.random,
    "its child in the call": lambda: generator.spawn(1)[0].random(),
    "another bit generator": philox.random,
    # It makes two variates at a time, so one is in store at the fork.
    "RandomState()": legacy.standard_normal,
    "SeedSequence()": lambda: sequence.generate_state(4).tobytes().hex(),
    "cryptography": lambda: X25519PrivateKey.generate().private_bytes_raw().hex(),
}
SEEDED = {
    "default_rng(1)": np.random.default_rng(1).random,
    "a seed of 128 bits": np.random.default_rng(0x8C3C010CB4754C905776BDAC5EE7501 << 4).random,
    "RandomState(1)": np.random.RandomState(1).standard_normal,
}


def handler(_event: object) -> list[dict[str, object]]:
    return [{name: draw() for name, draw in kind.items()} for kind in (FRESH, SEEDED)]


handler(None)
