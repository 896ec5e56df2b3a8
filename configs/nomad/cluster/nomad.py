"""Nomad's agents, its jobs and its API."""

from __future__ import annotations

import json
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .hosts import BRIDGE, HUB, SUBNET, Daemon, Host, run, wait_for

SERVER_HOST = 2
SERVER = f"{SUBNET}.{SERVER_HOST}"
URL = f"http://{SERVER}:4646"
HERE = Path(__file__).resolve().parent

Record = dict[str, Any]

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str, body: Record | None = None) -> str:
    """Gets `url`, or posts `body` to it. A status other than success is an `OSError`."""
    data = None if body is None else json.dumps(body).encode()
    with _DIRECT.open(url, data, timeout=10) as answer:
        return str(answer.read().decode())


def records(path: str) -> list[Record]:
    return list(json.loads(fetch(f"{URL}/v1/{path}")))


def post(path: str, body: Record) -> None:
    fetch(f"{URL}/v1/{path}", body)


def start_server(host: Host, home: Path, env: Mapping[str, str]) -> Daemon:
    settings = {"bind_addr": host.address, "server": {"enabled": True, "bootstrap_expect": 1}}
    return _start_agent(host, home, settings, env)


def wait_for_server() -> None:
    """A client that comes before the server has its keys would not ask again for 15 seconds."""
    wait_for("Nomad's server", lambda: records("operator/keyring/keys"))


def start_client(host: Host | None, pool: str, home: Path, env: Mapping[str, str]) -> Daemon:
    """With no `host`, it runs on the hub."""
    address, interface = (host.address, "eth0") if host else (HUB, BRIDGE)
    client = {"enabled": True, "node_pool": pool, "network_interface": interface}
    settings = {"bind_addr": address, "client": {**client, "servers": [SERVER]}}
    return _start_agent(host, home, settings, env)


def _start_agent(host: Host | None, home: Path, settings: Record, env: Mapping[str, str]) -> Daemon:
    home.mkdir()
    own = home / "agent.json"
    own.write_text(json.dumps({"name": home.name, "data_dir": str(home), **settings}))
    command = ["nomad", "agent", f"-config={HERE / 'agent.hcl'}", f"-config={own}"]
    return Daemon(command, home.with_suffix(".log"), env, host)


def submit(job: str, variables: Record, env: Mapping[str, str]) -> None:
    """Runs one of the jobs beside this package, and does not wait for it."""
    values = {name: it if isinstance(it, str) else json.dumps(it) for name, it in variables.items()}
    options = [f"-var={name}={value}" for name, value in values.items()]
    command = "nomad", "job", "run", f"-address={URL}", "-detach", *options, f"{job}.nomad.hcl"
    run(*command, cwd=HERE.parent, env=env)
