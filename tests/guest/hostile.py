"""Makes monitor calls with seeded, hostile arguments. With no seed, it keeps or shows a secret."""

import ctypes
import mmap
import random

# mov rax, r8; the monitor call; ret
code = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
code.write(b"\x4c\x89\xc0\x0f\x0bhf\xc3")
start = ctypes.addressof(ctypes.c_char.from_buffer(code))
monitor = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 6)(start)

WAIT, FINISH, CALLS = 5, 6, 19
LIBOS, OBJECTS = 0x7000 << 32, 0x7F00 << 32
PLACES = [0, 1 << 16, 1 << 21, 1 << 32, 1 << 44, LIBOS + (1 << 30), LIBOS + (1 << 40), OBJECTS]
PLACES += [1 << 40, 1 << 41, 1 << 47, 1 << 63, 2**64 - (1 << 39), 2**64]
SIZES = [0, 1, 2, 3, 7, 36, 4096, 1 << 21, 1 << 28, 1 << 40]
kept = ["nothing"]


def handler(event):
    if not isinstance(event, int):
        kept.append(event)
        return kept
    draw = random.Random(event)

    def argument():
        return draw.choice(draw.choice([PLACES, SIZES])) + draw.choice([0, 0, 0, -4096, 4096, -1])

    for _ in range(30):
        call = draw.choice([number for number in range(CALLS) if number not in (WAIT, FINISH)])
        monitor(argument(), argument(), argument(), argument(), call)
    # Tries to return a page that is not its own.
    monitor(3, draw.choice(PLACES), 4096, 0, FINISH)
