"""What measure.py and replay.py share: deploying on the cluster, and timing calls through it."""

from __future__ import annotations

import json
import time
from pathlib import Path

import hushfire

from configs.nomad.cluster.hosts import wait_for
from configs.nomad.cluster.node import BALANCER
from configs.nomad.cluster.running import Cluster

SLEEPER = Path(__file__).with_name("sleeper.py")


def deploy(cluster: Cluster, name: str, functions: int) -> str:
    """Deploys so many functions, named by their numbers, and gives the hash."""
    listed = {str(number): {"path": str(SLEEPER)} for number in range(functions)}
    manifest = cluster.directory / "manifest.json"
    manifest.write_text(json.dumps({"name": name, "functions": listed}))
    return cluster.deploy(manifest)


def find(deployment: str) -> hushfire.Deployment:
    """As a new caller, which attests one monitor."""
    return hushfire.Client(BALANCER, trust=hushfire.Trust(simulate=True)).deployment(deployment)


def delay_ms(found: hushfire.Deployment, function: int, since: float, seconds: float = 0) -> float:
    """Makes a call that sleeps, and gives the time from `since` to its answer, less the sleep."""
    if (answer := found.function(str(function)).call(seconds)) != seconds:
        raise RuntimeError(f"a call gave {answer!r} for {seconds}")
    return round(1e3 * (time.monotonic() - since - seconds), 2)


def wait_for_deployments(cluster: Cluster, count: int) -> None:
    """Until each node has just so many, and gets calls."""
    wait_for(
        f"{count} deployments",
        lambda: all(node.metric("deployments") == count for node in cluster.nodes),
    )
    cluster.wait_until_ready()
