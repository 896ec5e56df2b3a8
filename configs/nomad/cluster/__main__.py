"""What `cargo xtask cluster` runs: a cluster with examples/hello.py, until it is interrupted."""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
from pathlib import Path

from . import nomad, running
from .hosts import ClusterError
from .node import BALANCER

HELLO = nomad.HERE.parents[2] / "examples/hello.py"


def serve(programs: Path, tools: Path) -> None:
    with running.start(programs, tools) as cluster:
        deployment = cluster.deploy(HELLO)
        cluster.wait_until_ready()
        invoke = [str(cluster.programs / "hushfire"), "invoke", deployment, "--node", BALANCER]
        call = [*invoke, "--input", '{"name":"Ada"}', "--simulate"]
        status = [str(tools / "nomad"), "job", "status", f"-address={nomad.URL}", "hushfire"]
        print("Three nodes are ready, with SEV-SNP simulated. As root, in another terminal, try:")
        for command in call, status:
            print("   ", shlex.join([*cluster.enter(), *command]))
        print(f"The keys and logs are in {cluster.directory}. Ctrl-C removes it all.", flush=True)
        signal.pause()


def end(*_: object) -> None:
    # A second signal would interrupt the cleaning up.
    for number in ENDINGS:
        signal.signal(number, signal.SIG_IGN)
    sys.exit()


ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("programs", type=Path, help="the directory of hushfire, firecracker and jailer")
parser.add_argument("tools", type=Path, help="where Nomad, HAProxy and the registry are kept")
arguments = parser.parse_args()
for ending in ENDINGS:
    signal.signal(ending, end)
try:
    serve(arguments.programs, arguments.tools.resolve())
except (ClusterError, OSError) as error:
    sys.exit(f"error: {error}")
