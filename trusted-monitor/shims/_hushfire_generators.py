"""Keeps the forks of one process from drawing the same random numbers.

Each fork reseeds the global generators of `random` and `numpy.random`, and every generator object
that took its seed from the system. One that was given a seed is meant to repeat, and is left alone.

To tell them apart, `random` is watched from its import until the last fork. numpy gets the entropy
of an unseeded generator through `random.SystemRandom`, so watching that covers it too.
"""

import gc
import sys
from _weakref import ref
from posix import urandom

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SEED_SIZE = 32
NUMPY_ENTROPY_SIZE = 16

random: "Any" = None
# Methods of `random.Random`, as they were before they were watched.
originals: "dict[str, Any]" = {}
# Weak references to instances of `random.Random`, by their `id`.
unseeded: "dict[int, Any]" = {}
# What `random.SystemRandom` has drawn since the last search for numpy's objects.
drawn: "set[int]" = set()
# numpy's objects that stem from such a draw, each list in the order of reseeding.
sequences: "list[Any]" = []
bit_generators: "list[tuple[Any, Any]]" = []
legacy_generators: "list[Any]" = []
watching = True


def watch() -> "Any":
    """Finds `random`, and returns a spec that starts watching it once it has loaded."""
    from _frozen_importlib import _find_spec  # type: ignore[attr-defined]

    spec = _find_spec("random", None)
    loader = spec.loader

    def exec_module(module: "Any") -> None:
        global random
        del loader.exec_module
        loader.exec_module(module)
        # Otherwise it is a module of the function's own.
        if hasattr(module, "_inst"):
            random = module
            if watching:
                start_watching()

    loader.exec_module = exec_module
    return spec


def start_watching() -> None:
    originals.update(seed=random.Random.seed, setstate=random.Random.setstate)

    def seed(self: object, a: object = None, version: int = 2) -> None:
        originals["seed"](self, a, version)
        if a is None:
            unseeded[id(self)] = ref(self)
        else:
            unseeded.pop(id(self), None)

    def setstate(self: object, state: object) -> None:
        originals["setstate"](self, state)
        unseeded.pop(id(self), None)

    def draw(size: int) -> bytes:
        entropy = urandom(size)
        if size == NUMPY_ENTROPY_SIZE:
            drawn.add(int.from_bytes(entropy, "big"))
        return entropy

    random.Random.seed, random.Random.setstate, random._urandom = seed, setstate, draw


def before_fork(is_last: bool) -> None:
    """Runs just before the collector's objects are frozen, which hides them from a search."""
    global watching
    if "numpy.random" in sys.modules:
        find_numpy_objects(sys.modules["numpy.random"])
    if is_last:
        watching = False
        for name, method in originals.items():
            setattr(random.Random, name, method)
            random._urandom = urandom


def find_numpy_objects(numpy: "Any") -> None:
    # The global generator has a quicker way to a new seed.
    shared = numpy.mtrand._rand._bit_generator
    drawn.discard(getattr(shared._seed_seq, "entropy", None))
    if not drawn:
        return
    kinds = (numpy.SeedSequence, numpy.BitGenerator, numpy.RandomState)
    # `isinstance` would wake lazy proxies, by asking for their `__class__`.
    found = [it for it in gc.get_objects() if issubclass(type(it), kinds)]
    all_sequences, all_bits, all_legacy = (
        [it for it in found if isinstance(it, kind)] for kind in kinds
    )
    sequences.extend(it for it in all_sequences if type(it.entropy) is int and it.entropy in drawn)
    fresh = set(map(id, sequences))
    bit_generators.extend((it, it._seed_seq) for it in all_bits if id(it._seed_seq) in fresh)
    legacy_generators.extend(it for it in all_legacy if id(it._bit_generator._seed_seq) in fresh)
    drawn.clear()


def after_fork(seed: memoryview) -> None:
    if random is None:
        return
    random.seed(int.from_bytes(seed, "little"))
    for reference in list(unseeded.values()):
        if (generator := reference()) is not None:
            originals["seed"](generator, int.from_bytes(urandom(SEED_SIZE), "little"))
    if "numpy.random" in sys.modules:
        reseed_numpy(sys.modules["numpy.random"])


def reseed_numpy(numpy: "Any") -> None:
    numpy.seed(memoryview(urandom(SEED_SIZE)).cast("I").tolist())
    for sequence in sequences:
        # In place, so that what it spawns from now on is new too.
        sequence.__init__(**{**sequence.state, "entropy": None})
    for bits, sequence in bit_generators:
        # The function may have seeded one that the zygote made.
        if bits._seed_seq is sequence:
            bits.state = type(bits)(sequence).state
    for generator in legacy_generators:
        # This drops the normal variate that it has in store.
        generator.set_state(generator._bit_generator.state)
