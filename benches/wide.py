"""Times each feature at small and large sizes, through the SDK, a node and the command line.

Usage: wide.py HUSHFIRE. The SDK has to be importable. It prints a table in Markdown.
"""

from __future__ import annotations

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from statistics import median

import hushfire

FUNCTION = """
import os, threading
KEPT = bytearray(200 << 20) if __file__.endswith("large.py") else None

def dirty(pages):
    KEPT[: pages * 4096 : 4096] = b"x" * pages

def system_calls(count):
    for _ in range(count):
        os.getppid()

def allocation(count):
    return len([str(number) for number in range(count)])

def files(count):
    for number in range(count):
        with open(f"/tmp/{number}", "wb") as file:
            file.write(b"x" * 4096)

def threads(count):
    for thread in [threading.Thread(target=int) for _ in range(count)]:
        thread.start()
        thread.join()

def handler(event):
    return globals()[event[0]](event[1]) if isinstance(event, list) else event
"""
TRUST = hushfire.Trust(simulate=True)
MIB = 1 << 20

# An experiment, a size, and the milliseconds that it took.
Figure = tuple[str, int, float]


def timed(work: Callable[[], object]) -> float:
    """The median in milliseconds, after one run to warm up: of 3 runs, or of all in a second."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * median(times)


class Bench:
    def __init__(self, program: str, url: str, directory: Path) -> None:
        self.program, self.url, self.directory = program, url, directory
        self.key = directory / "key"
        hushfire.new_key(self.key, simulate=True)
        token = (directory / "state/token").read_text()
        self.client = hushfire.Client(url, trust=TRUST, token=token)
        for name in ("small.py", "large.py"):
            (directory / name).write_text(FUNCTION)
        self.small = self.client.deploy(directory / "small.py", key=self.key)

    def command(self, *arguments: str) -> float:
        line = [self.program, *arguments]
        run = partial(subprocess.run, line, cwd=self.directory, check=True)
        return timed(partial(run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

    def deploy(self, name: str, functions: int, **rest: object) -> hushfire.Deployment:
        listed = {f"f{n}": {"path": self.directory / "small.py"} for n in range(functions)}
        return self.client.deploy({"name": name, "functions": listed, **rest}, key=self.key)

    def payloads(self) -> Iterator[Figure]:
        for size in (0, 1 << 10, MIB, 16 * MIB, 256 * MIB):
            data = b"x" * size
            yield "Bytes echoed: SDK", size, timed(partial(self.small.call, data))
            reply = self.small.invoke(data)
            for name, contents in (("in", data), ("r", reply.receipt), ("r.salts", reply.salts)):
                (self.directory / name).write_bytes(contents)
            given = "--simulate", "--raw", "--input-file=in"
            invoke = "invoke", self.small.hash, f"--node={self.url}"
            yield "Bytes echoed: `invoke`", size, self.command(*invoke, *given)
            yield (
                "Bytes echoed: `run`",
                size,
                self.command("run", "small.py", "--memory=4096", *given),
            )
            yield "Bytes: `verify-receipt`", size, self.command("verify-receipt", "r", *given)
            if size:
                yield "Bytes: `hash`", size, self.command("hash", "in")

    def loads(self) -> Iterator[Figure]:
        large = self.client.deploy(self.directory / "large.py", key=self.key)
        for pages in (1, 512, 5120, 51200):
            yield "Pages dirtied", pages, timed(partial(large.call, ["dirty", pages]))
        for name, count in (
            ("system_calls", 1000),
            ("allocation", 100_000),
            ("files", 100),
            ("threads", 10),
        ):
            for size in (count, 10 * count):
                title = name.replace("_", " ").capitalize()
                yield title, size, timed(partial(self.small.call, [name, size]))

    def callers(self) -> Iterator[Figure]:
        for count in (1, 4, 16, 64, 256):
            with ThreadPoolExecutor(count) as pool:
                burst = timed(lambda: list(pool.map(self.small.call, range(1000))))
            yield "Callers at once: each of 1,000 calls", count, burst / 1000

    def chains(self) -> Iterator[Figure]:
        for length in (2, 8, 32):
            stages = [{"function": "f0", "name": f"s{n}"} for n in range(length)]
            chain = self.deploy("chain", 1, chains={"c": stages}).function("c")
            yield "Stages in a chain", length, timed(partial(chain.call, 0))

    def functions(self) -> Iterator[Figure]:
        for count in (1, 100, 1000, 10_000):
            each, start = min(count, 250), time.perf_counter()
            deployments = [self.deploy(f"d{n}", each) for n in range(count // each)]
            yield "Functions: deploying each", count, 1e3 * (time.perf_counter() - start) / count
            last = deployments[-1].function(f"f{each - 1}")
            yield "Functions: calling the last", count, timed(partial(last.call, 0))

    def measurements(self) -> Iterator[Figure]:
        subprocess.run([self.program, "image", self.directory / "monitor"], check=True)
        config = {
            "boot-source": {"kernel_image_path": "monitor", "initrd_path": "initrd"},
            "machine-config": {"vcpu_count": 1, "mem_size_mib": 1024},
            "sev-config": {"snp": True, "simulate": True},
        }
        (self.directory / "vm.json").write_text(json.dumps(config))
        for mebibytes in (1, 16, 256):
            (self.directory / "initrd").write_bytes(b"x" * (mebibytes * MIB))
            yield "MiB of initrd: `measure`", mebibytes, self.command("measure", "vm.json")

    def zygotes(self) -> Iterator[Figure]:
        (self.directory / "packages").mkdir()
        for mebibytes in (0, 100, 1024):
            with open(self.directory / "packages/data", "wb") as file:
                file.truncate(mebibytes * MIB)
            built = self.command("zygote", "build", "--packages=packages", "--output=z")
            yield "MiB added to a zygote: building", mebibytes, built
            run = self.command("run", "small.py", "--simulate", "--zygote=z")
            yield "MiB added to a zygote: `run`", mebibytes, run


def measure(program: str, directory: Path) -> list[Figure]:
    with closing(socket.create_server(("127.0.0.1", 0))) as probe:
        host, port = probe.getsockname()
    serve = ["serve", "--simulate", "--no-jail", "--state=state", f"--listen={host}:{port}"]
    node = subprocess.Popen([program, *serve], cwd=directory, stderr=subprocess.DEVNULL)
    try:
        while node.poll() is None:
            with suppress(ConnectionRefusedError), socket.create_connection((host, port)):
                break
        bench = Bench(program, f"http://{host}:{port}", directory)
        parts = bench.loads, bench.callers, bench.chains, bench.payloads, bench.functions
        return [figure for part in (*parts, bench.measurements, bench.zygotes) for figure in part()]
    finally:
        node.kill()
        node.wait()


def main(program: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        figures = measure(program, Path(directory))
    print("| What | Size: ms, with SNP simulated |\n|---|---|")
    for title in dict.fromkeys(title for title, _, _ in figures):
        cells = [f"{size:,}: {float(f'{ms:.3g}'):g}" for it, size, ms in figures if it == title]
        print(f"| {title} | {' · '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
