"""Runs one module of CPython's regression suite, natively or as a function.

It reports each test on standard error as it goes, so that a crash loses only the test that caused
it. A test that tries to start a process or to use the network is stopped, and counts as left out.
"""

import _posixsubprocess
import json
import os
import signal
import socket
import sys
import tempfile
import unittest
from collections.abc import Iterator
from importlib.machinery import PathFinder
from types import SimpleNamespace
from typing import Any, NoReturn

MARK = "\n@runner "
PROCESS_EVENTS = {"exec", "fork", "forkpty", "posix_spawn", "spawn", "system"}
OUTSIDE = {f"os.{name}" for name in PROCESS_EVENTS} | {"subprocess.Popen", "syslog.syslog"}
HARMLESS = {"socket.gethostname", "socket.getservbyname", "socket.getservbyport", "socket.sendmsg"}

report_to = os.dup(2)
write = os.write
running = ""
went_outside = False


class LeftOut(unittest.SkipTest, OSError):
    """An OSError too, since that is what probes of the system expect."""


def leave_out(*_: object) -> NoReturn:
    global went_outside
    if running and not went_outside:
        # It may now wait for ever for a server that never started, so the alarm ends the process.
        report(running, "leaving")
        signal.alarm(1)
    went_outside = True
    raise LeftOut("it needs a process or the network")


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.__new__" and arguments[1] == socket.AF_UNIX:
        return
    if event in OUTSIDE or (event.startswith("socket.") and event not in HARMLESS):
        leave_out()


def report(name: str, outcome: str, detail: str = "") -> None:
    fields = ", ".join(map(json.encoder.py_encode_basestring_ascii, (name, outcome, detail)))
    write(report_to, f"{MARK}[{fields}]\n".encode())


def name_of(test: unittest.TestCase) -> str:
    # Some tests use `id` for an attribute of their own.
    return type(test).id(test)


class Reporter(unittest.TestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        global running, went_outside
        super().startTest(test)
        running, went_outside = name_of(test), False
        self.errors, self.failures, self.skipped = [], [], []
        report(running, "started")

    def stopTest(self, test: unittest.TestCase) -> None:
        global running
        running = ""
        problems = [text for _, text in self.errors + self.failures]
        reasons = [reason for skipped, reason in self.skipped if skipped is test]
        if went_outside:
            signal.alarm(0)
            report(name_of(test), "left out")
        elif problems:
            report(name_of(test), "failed", problems[0][-600:])
        else:
            report(name_of(test), *(("skipped", reasons[0]) if reasons else ("passed",)))

    def addError(self, test: unittest.TestCase, error: tuple[Any, ...]) -> None:
        super().addError(test, error)
        # The set-up of a class or module has a stand-in, which is never started.
        if not isinstance(test, unittest.TestCase):
            report(name_of(test), "failed", self.errors[-1][1][-600:])


def flattened(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flattened(test) if isinstance(test, unittest.TestSuite) else [test]


def find_inner_suite(package: str) -> None:
    """Lets a package import its own tests from where `compare.py` puts them in an image."""
    places = [f"{entry}/{package}" for entry in sys.path if entry.endswith("-packages")]
    copies = list(filter(os.path.isdir, places))

    def find_spec(name: str, *_: object) -> object:
        return PathFinder.find_spec(name, copies) if name.startswith(f"{package}.test") else None

    if copies:
        sys.meta_path.append(SimpleNamespace(find_spec=find_spec))


def handler(event: dict[str, Any]) -> None:
    """Runs the tests of `module`, from the one named `first` on, but not that if it is `done`."""
    os.chdir(tempfile.mkdtemp())
    sys.addaudithook(audit)
    _posixsubprocess.fork_exec = leave_out
    from test import support
    from test.support import socket_helper

    support.use_resources, support.verbose = [], 0
    # Its probe would fail the import of a whole module where there are no named sockets.
    socket_helper._bind_nix_socket_error = LeftOut("it needs the network")
    find_inner_suite(event["module"].removeprefix("test_"))
    try:
        tests = list(flattened(unittest.TestLoader().loadTestsFromName(f"test.{event['module']}")))
    except unittest.SkipTest as reason:
        report(f"test.{event['module']}", "skipped", str(reason))
        return
    if event["first"]:
        tests = tests[[name_of(test) for test in tests].index(event["first"]) + event["done"] :]
    if not unittest.TestSuite(tests).run(Reporter()).testsRun and not event["first"]:
        # With no report at all, the module would count as a crash.
        report(f"test.{event['module']}", "left out")


if __name__ == "__main__":
    # Some tests signal their whole group.
    os.setpgrp()
    # A shell's background jobs start with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    handler(json.loads(sys.argv[1]))
    os._exit(0)
