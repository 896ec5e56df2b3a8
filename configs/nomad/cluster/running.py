"""The whole cluster: a broker, a registry and the balancer on a hub, Nomad's server, and nodes."""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import nomad
from .hosts import HUB, ClusterError, Daemon, Host, hub, run, wait_for
from .node import Node
from .tools import environment

BROKER_PORT, REGISTRY_PORT = 4150, 5000
BROKER, REGISTRY = f"http://{HUB}:{BROKER_PORT}", f"http://{HUB}:{REGISTRY_PORT}/functions"

# The job's defaults leave time for many balancers, and for faults that are slow to show.
BRISK = {"shutdown_delay": "1s", "min_healthy_time": "100ms"}


@contextmanager
def start(
    programs: Path,
    tools: Path,
    nodes: int = 3,
    options: Sequence[str] = (),
    releases: Sequence[Path] = (),
) -> Iterator[Cluster]:
    """Runs the `hushfire` in `programs` on each of `nodes`, with `options` for its `serve`.

    Nomad and the rest are in `tools`. The broker knows the monitors in `releases` too.
    """
    if not (tools / "nomad").exists():
        raise ClusterError(f"{tools} has no Nomad: `cargo xtask cluster` downloads it")
    with ExitStack() as stack:
        # Jails need devices, which /tmp often forbids.
        directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="hushfire-", dir="/var/tmp")
        )
        stack.enter_context(hub())
        cluster = Cluster(programs.resolve(), tools.resolve(), Path(directory), options)
        stack.callback(cluster.close)
        try:
            cluster.boot(nodes, releases)
            yield cluster
        except Exception:
            cluster.print_logs()
            raise


class Cluster:
    def __init__(
        self, programs: Path, tools: Path, directory: Path, options: Sequence[str]
    ) -> None:
        self.programs, self.directory = programs, directory
        self.nodes: list[Node] = []
        self.daemons: dict[str, Daemon] = {}
        """`server`, `balancer`, `broker` and `registry`."""
        self._env, self._options, self._hosts = environment(tools), list(options), 0
        self._release, self._server = programs, Host(nomad.SERVER_HOST)
        self._provider, self._operator = (
            self._new_key("provider.key"),
            self._new_key("operator.key"),
        )
        self._broker_key = self.hushfire("broker", "key", "broker.key", "--simulate")

    def boot(self, nodes: int, releases: Sequence[Path]) -> None:
        server = self._server, self.directory / "server", self._env
        self.daemons["server"] = nomad.start_server(*server)
        self._start_registry()
        self._start_broker(releases)
        nomad.wait_for_server()
        balancer = "balancer", self.directory / "balancer", self._env
        self.daemons["balancer"] = nomad.start_client(None, *balancer)
        for _ in range(nodes):
            self._start_host()
        wait_for("Nomad's clients", lambda: len(nomad.records("nodes")) > nodes)
        nomad.submit("balancer", {}, self._env)
        self.submit(self.programs)

    def hushfire(self, *arguments: str | Path) -> str:
        """Runs a command in `directory`, which has the keys, and gives its output."""
        return run(self.programs / "hushfire", *arguments, cwd=self.directory)

    def deploy(self, function: Path, *options: str | Path) -> str:
        """Gives the deployment's hash."""
        fleet = "--registry", REGISTRY, "--broker", BROKER, "--broker-key", self._broker_key
        signed = "--key", "provider.key", "--simulate"
        return self.hushfire("deploy", function.resolve(), *signed, *fleet, *options)

    def withdraw(self, deployment: str) -> None:
        self.hushfire("withdraw", deployment, "--key", "provider.key", "--broker", BROKER)

    def submit(self, programs: Path, **variables: str) -> None:
        """Has Nomad start the nodes with these programs, or roll them over to them."""
        self._release = programs
        job = {
            "nodes": len(self.nodes),
            "programs": str(programs.resolve()),
            "follow": [f"{self._provider}={BROKER}"],
            "registry": REGISTRY,
            "operator_key": str(self.directory / "operator.key"),
            "simulate": True,
            "options": self._options,
        }
        nomad.submit("hushfire", {**job, **BRISK, **variables}, self._env)

    def add_node(self) -> Node:
        """Starts a new host, and asks Nomad for one more node. It does not wait for that."""
        self._start_host()
        self.submit(self._release)
        return self.nodes[-1]

    def remove_node(self, node: Node) -> None:
        """Has Nomad drain its host, and then switches that off."""
        host = f"node/{wait_for(f'a node on {node.name}', node.allocation)['NodeID']}"
        nomad.post(f"{host}/drain", {"DrainSpec": {"Deadline": 60 * 10**9}})
        wait_for(f"{node.name} to drain", lambda: node.allocation()["ClientStatus"] == "complete")
        self.nodes.remove(node)
        node.close()
        nomad.post(f"{host}/purge", {})
        self.submit(self._release)

    def wait_until_ready(self) -> None:
        for node in self.nodes:
            wait_for(f"{node.name} to be ready", node.in_rotation)

    def rollouts(self) -> list[str]:
        """The status of Nomad's rollout of each version of the job, with the latest last."""
        rollouts = sorted(
            nomad.records("job/hushfire/deployments"), key=lambda it: it["JobVersion"]
        )
        return [it["Status"] for it in rollouts]

    def wait_until_stable(self) -> None:
        """Waits until the job's latest version is one that Nomad would revert to."""
        job = f"{nomad.URL}/v1/job/hushfire"
        wait_for("Nomad's rollout", lambda: json.loads(nomad.fetch(job))["Stable"])
        self.wait_until_ready()

    def enter(self) -> list[str]:
        """What to put before a command, for another of root's processes to run it on the hub."""
        return ["nsenter", f"--net=/proc/{os.getpid()}/ns/net"]

    def print_logs(self) -> None:
        for pattern in "*.log", "*/alloc/*/alloc/logs/*.stderr.0":
            for log in sorted(self.directory.glob(pattern)):
                print(f"--- {log}", *log.read_text().splitlines()[-8:], sep="\n", file=sys.stderr)

    def close(self) -> None:
        for node in self.nodes:
            node.close()
        for daemon in self.daemons.values():
            daemon.stop()
        self._server.close()

    def _start_host(self) -> None:
        self._hosts += 1
        self.nodes.append(Node(self._hosts, self.directory, self._env))

    def _new_key(self, file: str) -> str:
        self.hushfire("key", "new", file, "--simulate")
        return self.hushfire("key", "show", file)

    def _start_registry(self) -> None:
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.directory / "registry")}},
            "http": {"addr": f"{HUB}:{REGISTRY_PORT}"},
        }
        self._serve("registry", REGISTRY_PORT, settings, ["docker-registry", "serve"])

    def _start_broker(self, releases: Sequence[Path]) -> None:
        keys = {"providers": [self._provider], "operators": [self._operator]}
        command = [str(self.programs / "hushfire"), "broker", "serve", "--simulate"]
        command += [f"--listen={HUB}:{BROKER_PORT}", *(f"--release={it}" for it in releases)]
        self._serve(
            "broker", BROKER_PORT, {"version": 1, "key_path": "broker.key", **keys}, command
        )

    def _serve(self, name: str, port: int, settings: nomad.Record, command: list[str]) -> None:
        file = self.directory / f"{name}.json"
        file.write_text(json.dumps(settings))
        self.daemons[name] = Daemon([*command, str(file)], file.with_suffix(".log"), self._env)
        wait_for(f"the {name}", lambda: socket.create_connection((HUB, port))).close()
