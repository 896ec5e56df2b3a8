"""A host with a Nomad client, which runs `hushfire serve` on it."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from pathlib import Path

from . import nomad
from .hosts import HUB, Host

BALANCER = f"http://{HUB}:4151"
BALANCER_STATUS = "http://127.0.0.1:4152/;csv"


class Node:
    def __init__(self, number: int, directory: Path, env: Mapping[str, str]) -> None:
        self.name, self.host = f"node{number}", Host(10 + number)
        self.url = f"http://{self.host.address}:4151"
        self._home = directory / self.name
        self.agent = nomad.start_client(self.host, "hushfire", self._home, env)

    def allocation(self) -> nomad.Record:
        """Nomad's record of the latest `hushfire serve` here. It is empty before the first."""
        ours = [
            it for it in nomad.records("job/hushfire/allocations") if it["NodeName"] == self.name
        ]
        return max(ours, key=lambda it: it["CreateIndex"], default={})

    def in_rotation(self) -> bool:
        """Whether the balancer has checked it, and sends it calls."""
        name = self.allocation().get("ID")
        servers = csv.DictReader(nomad.fetch(BALANCER_STATUS).splitlines())
        return any(it["svname"] == name and it["check_status"].endswith("L7OK") for it in servers)

    def metric(self, name: str) -> float:
        """The sum of one of its metrics, such as `call_seconds_count`."""
        lines = [it.rpartition(" ") for it in nomad.fetch(f"{self.url}/metrics").splitlines()]
        return sum(float(value) for key, _, value in lines if key.startswith(f"hushfire_{name}"))

    def log(self) -> str:
        """What each `hushfire serve` here has said."""
        return "".join(
            it.read_text() for it in self._home.glob("alloc/*/alloc/logs/serve.stderr.*")
        )

    def kill(self) -> None:
        """Sends `hushfire serve` SIGKILL. Nomad will start it again."""
        signal = {"Task": "serve", "Signal": "SIGKILL"}
        nomad.post(f"client/allocation/{self.allocation()['ID']}/signal", signal)

    def close(self) -> None:
        self.agent.stop()
        self.host.close()
