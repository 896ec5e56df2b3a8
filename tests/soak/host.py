"""A node on a small disk of its own, and what a host can do to it."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PORT = 4151
OPTIONS = "--simulate --memory 384 --vcpus 2 --reclaim-idle 1 --session-idle 1"
# In each version of cgroups: the limit, the usage, and the word for no limit.
MEMORY_FILES = [
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "-1"),
    ("memory.max", "memory.current", "max"),
]


class Host:
    """It needs mount and network namespaces of its own."""

    def __init__(self, program, cgroup, directory):
        self.program, self.state, self.log = program, directory / "state", directory / "log"
        self.cgroup = cgroup
        self.memory_files = next((it for it in MEMORY_FILES if (cgroup / it[0]).exists()), None)
        if not self.memory_files:
            print("SKIPPED: a shortage of the host's memory needs the memory cgroup controller")
        self.state.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512m", "disk", self.state], check=True)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        self._start()

    def _start(self):
        command = [self.program, "serve", "--state", self.state, *OPTIONS.split()]
        with self.log.open("a") as log:
            self.node = subprocess.Popen(command, stderr=log)
        (self.cgroup / "cgroup.procs").write_text(str(self.node.pid))
        while True:
            assert self.node.poll() is None, self.log.read_text()[-2000:]
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", PORT)):
                return
            time.sleep(0.01)

    def _vmms(self):
        tasks = Path(f"/proc/{self.node.pid}/task").iterdir()
        pids = []
        for task in tasks:
            with suppress(FileNotFoundError, ProcessLookupError):
                pids += map(int, (task / "children").read_text().split())
        return pids

    def stop(self):
        self.node.kill()
        self.node.wait()

    def kill_node(self):
        assert self.node.poll() is None, self.log.read_text()[-2000:]
        self.stop()
        self._start()

    def kill_vm(self):
        for pid in self._vmms():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def fill_disk(self):
        filler = self.state / "filler"
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(2**20))
        time.sleep(1)
        filler.unlink()

    @contextmanager
    def short_of_memory(self):
        """Leaves the node and its VM little more than they have. The kernel may kill either."""
        if not self.memory_files:
            yield
            return
        limit, usage, unlimited = self.memory_files
        # Version 1 refuses a limit that they have passed meanwhile.
        with suppress(OSError):
            (self.cgroup / limit).write_text(str(int((self.cgroup / usage).read_text()) + 2**22))
        yield
        (self.cgroup / limit).write_text(unlimited)
        if self.node.poll() == -signal.SIGKILL:
            self._start()

    def killed_for_memory(self):
        files = (self.cgroup / name for name in ("memory.oom_control", "memory.events"))
        text = "".join(it.read_text() for it in files if it.exists())
        return sum(map(int, re.findall(r"oom_kill (\d+)", text)))

    def usage(self):
        """Anonymous and shared KiB, descriptors and threads: the node's, then the VMM's."""
        return [figure for pid in (self.node.pid, *self._vmms()) for figure in _usage(pid)]


def _usage(pid):
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    memory = int(status["RssAnon"]) + int(status["RssShmem"])
    return memory, len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"])
