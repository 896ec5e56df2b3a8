"""Makes many calls while things fail, and checks that nothing is wrong, lost or growing.

Its arguments are the `hushfire` program, a cgroup for it, the number of calls and a seed.
"""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from subprocess import run

import hushfire
from load import Load

from host import Host

THREADS = 3
TRUST = hushfire.Trust(simulate=True)
# A kill hides growth in what it kills, so the last rounds spare the node, and then its VM too.
ROUNDS = [["kill_node", "squeeze", "kill_vm", "fill_disk", "hog"]] * 6
ROUNDS += [["kill_vm", "fill_disk", "hog"]] * 6
ROUNDS += [["fill_disk", "hog"]] * 7 + [[]]
# Each column, and the first round after which it may not grow by more than its allowance.
COLUMNS = {"node KiB": (7, 2048), "descriptors": (7, 0), "threads": (7, 0)}
COLUMNS |= {"VMM KiB": (13, 8192), "its descriptors": (13, 0), "its threads": (13, 0)}


def one_round(host, deployment, faults, calls, random, stored):
    app = hushfire.Client(trust=TRUST).deployment(deployment)

    def hog():
        with suppress(hushfire.NodeError):
            assert app.invoke(["hog", None]).status == "aborted"

    def squeeze():
        with host.short_of_memory():
            hog()

    counts = Counter()
    with ThreadPoolExecutor(THREADS) as pool:
        loads = [Load(app, Random(random.random()), stored) for _ in range(THREADS)]
        running = [pool.submit(load.run, -(-calls // THREADS)) for load in loads]
        while faults and wait(running, random.uniform(0, 4)).not_done:
            fault = random.choice(faults)
            ({"hog": hog, "squeeze": squeeze}.get(fault) or getattr(host, fault))()
            counts[fault] += 1
        return sum((it.result() for it in running), counts)


def soak(host, directory, calls, random):
    hushfire.new_key(directory / "key", simulate=True)
    token = (host.state / "token").read_text()
    function = Path(__file__).with_name("function.py")
    app = hushfire.Client(trust=TRUST, token=token).deploy(
        function, key=directory / "key", store="write"
    )
    deployment, stored, total, usages = app.hash, [], Counter(), []
    del app
    print("round", *COLUMNS, "outcomes and faults", sep=" | ")
    for number, faults in enumerate(ROUNDS):
        counts = one_round(host, deployment, faults, -(-calls // len(ROUNDS)), random, stored)
        assert faults or counts.keys() == {"right"}, counts
        total += counts
        # For the node to end idle sessions and take back memory.
        time.sleep(7)
        usages.append(host.usage())
        print(number, *usages[-1], dict(counts), sep=" | ", flush=True)

    client = hushfire.Client(trust=TRUST)
    assert all(client.get(name) == text.encode() for name, text in stored)
    print(dict(total), f"and all {len(stored)} stored files are whole")
    print(f"The kernel killed {host.killed_for_memory()} processes for want of memory")
    for column, (name, (first, allowance)) in enumerate(COLUMNS.items()):
        assert usages[-1][column] <= usages[first][column] + allowance, f"{name}: it has grown"


def main(program, cgroup, calls, seed):
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        host = Host(program, Path(cgroup), Path(name))
        stack.callback(run, ["umount", "--lazy", host.state], check=True)
        stack.callback(host.stop)
        soak(host, Path(name), int(calls), Random(seed))


main(*sys.argv[1:])
