"""Replays one small trace on a Nomad cluster of three nodes, at two speeds, and prints it as JSON.

Usage, as root: python3 -m benches.scale.replay PROGRAMS TOOLS. The SDK has to be importable.
The nodes share this machine's cores, so the functions sleep: each holds a vCPU, and no core.
"""

from __future__ import annotations

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from random import Random

from configs.nomad.cluster import running

from . import rig

NODES, VCPUS = 3, 2
CALLS, FUNCTIONS, MEAN_RUN_TIME = 1000, 10, 0.1
# The share of the vCPUs' time that the functions' own sleep takes.
LOADS = {"Light": 0.2, "Queueing": 0.85}
# More than are ever under way, so that no call waits here for another's answer.
CALLERS = 128


def replay(programs: Path, tools: Path, name: str) -> dict[str, object]:
    random, rate = Random(1), LOADS[name] * NODES * VCPUS / MEAN_RUN_TIME
    popularity = [1 / rank for rank in range(1, FUNCTIONS + 1)]
    functions = random.choices(range(FUNCTIONS), popularity, k=CALLS)
    arrivals = list(accumulate(random.expovariate(rate) for _ in range(CALLS)))
    run_times = [random.expovariate(1 / MEAN_RUN_TIME) for _ in range(CALLS)]

    with running.start(programs, tools, NODES, [f"--vcpus={VCPUS}", "--poll=1"]) as cluster:
        deployment = rig.deploy(cluster, "replay", FUNCTIONS)
        rig.wait_for_deployments(cluster, 1)
        found, start, calls = rig.find(deployment), time.monotonic(), []
        with ThreadPoolExecutor(CALLERS) as callers:
            for function, arrival, seconds in zip(functions, arrivals, run_times):
                time.sleep(max(0, start + arrival - time.monotonic()))
                # A delay counts from when the call was due, so lateness here cannot hide any.
                calls.append(
                    callers.submit(rig.delay_ms, found, function, start + arrival, seconds)
                )
    return {
        "name": name,
        "nodes": NODES,
        "vcpus": VCPUS,
        "functions": functions,
        "arrivals_ms": [1e3 * it for it in arrivals],
        "run_times_ms": [1e3 * it for it in run_times],
        "delays_ms": [it.result() for it in calls],
    }


def main(programs: str, tools: str) -> None:
    json.dump([replay(Path(programs), Path(tools), name) for name in LOADS], sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
