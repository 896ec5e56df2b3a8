"""The functions of the benchmark `compute`. Each makes its own input from a seed.

As a program, it is their peer: for each event on standard input, it prints the nanoseconds that the
call took and the result.
"""

import io
import json
import os
import random
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    # Before numpy counts the cores.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import igraph
import jinja2
import numpy as np
from PIL import Image

PAGE = "<h1>{{ title }}</h1><ul>{% for it in items %}<li>{{ it }}</li>{% endfor %}</ul>"
VERTICES = 10_000


def html() -> bytes:
    items = random.sample(range(1_000_000), 10_000)
    page: str = jinja2.Template(PAGE, autoescape=True).render(title="Numbers", items=items)
    return page.encode()


def thumbnail() -> bytes:
    photograph, small = io.BytesIO(), io.BytesIO()
    noise = Image.frombytes("RGB", (200, 150), random.randbytes(200 * 150 * 3))
    noise.resize((1600, 1200)).save(photograph, "JPEG")
    with Image.open(photograph) as picture:
        picture.thumbnail((200, 200))
        picture.save(small, "JPEG")
    return small.getvalue()


def compression() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "folder")
        folder.mkdir()
        for number in range(20):
            (folder / str(number)).write_text(random.randbytes(25_000).hex(" "))
        return str(os.path.getsize(shutil.make_archive(str(folder), "zip", folder))).encode()


def pagerank() -> bytes:
    return f"{igraph.Graph.Barabasi(VERTICES, 10).pagerank()[0]:.8f}".encode()


def spanning_tree() -> bytes:
    return str(igraph.Graph.Barabasi(VERTICES, 10).spanning_tree(return_tree=False)).encode()


def breadth_first() -> bytes:
    return str(igraph.Graph.Barabasi(VERTICES, 10).bfs(0)).encode()


def dna_walk() -> bytes:
    steps = {"A": (0.5, -0.5), "C": (-0.5, 0.5), "G": (0.5, 0.5), "T": (-0.5, -0.5)}
    heights = np.cumsum([steps[base] for base in random.choices("ACGT", k=50_000)])
    return json.dumps([np.linspace(0, 50_000, len(heights)).tolist(), heights.tolist()]).encode()


def handler(event: dict[str, Any]) -> int:
    random.seed(event["seed"])
    function: Callable[[], bytes] = globals()[event["name"]]
    return zlib.crc32(function())


if __name__ == "__main__":
    for line in sys.stdin:
        start = time.perf_counter_ns()
        result = json.dumps(handler(json.loads(line)))
        print(time.perf_counter_ns() - start, result, flush=True)
