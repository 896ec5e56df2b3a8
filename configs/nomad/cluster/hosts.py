"""Hosts on a bridge, as network namespaces, and the daemons that run on them.

The namespaces have no names: only this process's descriptors and children hold them. So however it
ends, the kernel removes all of it. None of them has a route out.
"""

from __future__ import annotations

import ctypes
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, TypeVar

T = TypeVar("T")

# These addresses are set aside for documentation, so they are nobody's.
SUBNET = "192.0.2"
HUB = f"{SUBNET}.1"
BRIDGE = "bridge0"

CLONE_NEWNET = 0x4000_0000
OUR_NETWORK = "/proc/thread-self/ns/net"
LIBC = ctypes.CDLL(None, use_errno=True)


class ClusterError(Exception):
    """A step of running the cluster failed."""


def run(*words: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Runs a command that has to succeed, and gives its output."""
    line = list(map(str, words))
    ended = subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise ClusterError(f"`{shlex.join(line)}` failed: {ended.stdout}{ended.stderr}")
    return ended.stdout.strip()


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 90) -> T:
    """Gives the probe's first true value. It may fail meanwhile, as if nothing listened yet."""
    deadline, failure = time.monotonic() + seconds, ""
    while time.monotonic() < deadline:
        try:
            if value := probe():
                return value
            failure = ""
        except OSError as error:
            failure = f": {error}"
        time.sleep(0.1)
    raise ClusterError(f"waited {seconds} s for {what}{failure}")


@contextmanager
def new_network() -> Iterator[None]:
    """Moves this thread, and all that it starts meanwhile, to a new network namespace."""
    with open(OUR_NETWORK, "rb") as before:
        if LIBC.unshare(CLONE_NEWNET):
            why = os.strerror(ctypes.get_errno())
            raise ClusterError(f"cannot make a network namespace, which needs root: {why}")
        try:
            ip("link set lo up")
            yield
        finally:
            if LIBC.setns(before.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot leave a network namespace")


@contextmanager
def hub() -> Iterator[None]:
    """As `new_network`, with the bridge that each `Host` joins, and the address `HUB` on it."""
    with new_network():
        # Without an Ethernet address of its own, a bridge's would change with its ports.
        ip(f"link add {BRIDGE} address {ethernet_address(1)} up type bridge")
        ip(f"address add {HUB}/24 dev {BRIDGE}")
        yield


def ip(line: str) -> None:
    run("ip", *line.split())


def ethernet_address(number: int) -> str:
    return f"02:00:00:00:00:{number:02x}"


class Host:
    """A network namespace on the hub's bridge."""

    def __init__(self, number: int) -> None:
        self.address, self._port = f"{SUBNET}.{number}", f"port{number}"
        ethernet = ethernet_address(number)
        with open(OUR_NETWORK, "rb") as outside, new_network():
            self._network = os.open(OUR_NETWORK, os.O_RDONLY)
            peer = f"peer name {self._port} netns {path_of(outside.fileno())}"
            ip(f"link add eth0 address {ethernet} up type veth {peer}")
            ip(f"address add {self.address}/24 dev eth0")
        # Otherwise ARP would soon tell the hub that a host is cut off.
        ip(f"neighbour add {self.address} lladdr {ethernet} dev {BRIDGE} nud permanent")
        ip(f"link set {self._port} master {BRIDGE} up")

    def enter(self) -> list[str]:
        """What to put before a command, for it to run on this host."""
        return ["nsenter", f"--net={path_of(self._network)}"]

    def reconnect(self) -> None:
        run("bridge", "link", "set", "dev", self._port, "state", "forwarding")

    def cut_off(self) -> None:
        """Drops its packets both ways, and tells nobody."""
        run("bridge", "link", "set", "dev", self._port, "state", "disabled")

    def close(self) -> None:
        os.close(self._network)


def path_of(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


class Daemon:
    """A program in PID and mount namespaces of its own. It ends with the thread that starts it."""

    # Where Nomad finds no cgroups it uses none. Its clients would share, and leave, the host's.
    INIT = 'umount --quiet --recursive --lazy /sys/fs/cgroup; "$@" & wait'
    CONFINE = "setpriv --pdeathsig KILL unshare --pid --kill-child --mount-proc"

    def __init__(
        self, words: list[str], log: Path, env: Mapping[str, str], host: Host | None = None
    ) -> None:
        """With no `host`, it runs on the hub."""
        enter = host.enter() if host else []
        self._command = [*enter, *self.CONFINE.split(), "sh", "-c", self.INIT, "init", *words]
        self.log, self._env = log, env
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self.log.parent,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self) -> None:
        """Kills it with all that it started, and waits until they are gone."""
        while self._process.poll() is None:
            pid = self._process.pid
            with suppress(ProcessLookupError):
                for init in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                    os.kill(int(init), signal.SIGKILL)
            time.sleep(0.01)
