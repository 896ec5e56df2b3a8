"""Measures the simulation's costs on a Nomad cluster with one node, and prints them as JSON.

Usage, as root: python3 -m benches.scale.measure PROGRAMS TOOLS. The SDK has to be importable.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from configs.nomad.cluster import running
from configs.nomad.cluster.hosts import HUB, wait_for

from . import processes, rig

OPTIONS = "--vcpus=32", "--poll=1", "--reclaim-idle=2"
# A node sees that a VM is idle, and later that it has been so for long enough, within 2 s each.
RECLAIMED_AFTER = 8
# Calls come this far apart, since one that follows another at once finds every cache warm.
PAUSE = 0.02
VMS, FUNCTIONS, REPEATS, JOINS, DEPLOYMENTS = 15, 50, 2000, 3, 32


def cpu_for(pids: list[int], work: Callable[[], object]) -> float:
    """In milliseconds, for each time that the work is done."""
    before = processes.cpu_ms(pids)
    for _ in range(REPEATS):
        work()
    return round((processes.cpu_ms(pids) - before) / REPEATS, 3)


class Bench:
    def __init__(self, cluster: running.Cluster) -> None:
        self.cluster = cluster
        self.call_ms: dict[str, list[float]] = {}
        self.cpu_ms: dict[str, float] = {}
        self.bytes: dict[str, float] = {}

    def first_calls(self) -> None:
        """A provider's VM ends with its last deployment, so each of these has a new one."""
        times = []
        for _ in range(VMS):
            deployment = rig.deploy(self.cluster, "first", 1)
            rig.wait_for_deployments(self.cluster, 1)
            since = time.monotonic()
            times.append(rig.delay_ms(rig.find(deployment), 0, since))
            self.cluster.withdraw(deployment)
            wait_for("the VM to end", lambda: not self.cluster.nodes[0].metric("vms"))
        self.call_ms["first_in_vm"] = sorted(times)

    def later_calls(self) -> None:
        deployment = rig.deploy(self.cluster, "later", FUNCTIONS + 1)
        rig.wait_for_deployments(self.cluster, 1)
        found, vmm = rig.find(deployment), processes.find("firecracker")
        self.bytes["vm"] = processes.private_bytes(vmm)
        call_the_last = partial(rig.delay_ms, found, FUNCTIONS, 0)
        call_the_last()

        def call_each(rounds: int) -> list[float]:
            times = []
            for function in list(range(FUNCTIONS)) * rounds:
                time.sleep(PAUSE)
                times.append(rig.delay_ms(found, function, time.monotonic()))
            return sorted(times)

        before = processes.private_bytes(vmm)
        self.call_ms["first_of_function"] = call_each(1)
        self.call_ms["reset"] = call_each(4)
        self.bytes["function"] = (processes.private_bytes(vmm) - before) // FUNCTIONS
        time.sleep(RECLAIMED_AFTER)
        self.call_ms["forked"] = call_each(1)
        self.cpu_ms["balancer_call"] = cpu_for(processes.find("haproxy"), call_the_last)

        provider = self.cluster.hushfire("key", "show", "provider.key")

        def poll() -> None:
            with closing(HTTPConnection(HUB, running.BROKER_PORT)) as broker:
                broker.request("GET", f"/v1/lineups/{provider}")
                if (answer := broker.getresponse()).status != 200 or not answer.read():
                    raise RuntimeError(f"the broker gave no lineup, with status {answer.status}")

        self.cpu_ms["broker_poll"] = cpu_for(processes.find("hushfire", "broker"), poll)
        self.cluster.withdraw(deployment)

    def joins(self) -> None:
        """What a new node costs with one deployment, and with more of two functions each."""
        rig.deploy(self.cluster, "0", 2)
        one = self.join(1)
        for name in range(DEPLOYMENTS):
            rig.deploy(self.cluster, str(1 + name), 2)
        many = self.join(1 + DEPLOYMENTS)
        key, deployment, _ = ((b - a) / DEPLOYMENTS for a, b in zip(one, many))
        self.cpu_ms["broker_key"] = round(key, 3)
        self.cpu_ms["registry_deployment"] = round(deployment, 3)
        self.cpu_ms["registry_zygote"] = round(one[1] - deployment, 3)
        self.bytes["zygote"] = one[2]

    def join(self, deployments: int) -> list[float]:
        """Medians of the broker's and the registry's CPU time, and of the bytes that are pulled."""
        servers = processes.find("hushfire", "broker"), processes.find("docker-registry")
        samples = []
        for _ in range(JOINS):
            self.cluster.remove_node(self.cluster.nodes[0])
            before = [processes.cpu_ms(it) for it in servers]
            node = self.cluster.add_node()
            rig.wait_for_deployments(self.cluster, deployments)
            used = [processes.cpu_ms(it) - start for it, start in zip(servers, before)]
            samples.append([*used, node.metric("pulled_bytes")])
        return [median(it) for it in zip(*samples)]


def main(programs: str, tools: str) -> None:
    with running.start(Path(programs), Path(tools), nodes=1, options=OPTIONS) as cluster:
        bench = Bench(cluster)
        bench.first_calls()
        bench.later_calls()
        bench.joins()
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    about = {
        "method": "benches/scale/measure.py, with SEV-SNP simulated",
        "machine": f"{len(model)} cores of {model[0]}",
        "load_average": os.getloadavg()[0],
    }
    costs = {**about, "call_ms": bench.call_ms, "cpu_ms": bench.cpu_ms, "bytes": bench.bytes}
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in costs.items())
    print("{", ",\n".join(lines), "}", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
