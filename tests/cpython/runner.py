"""Runs one module of CPython's regression suite, natively or as a function.

It reports each test on standard error as it goes, so that a crash loses only the test that caused
it. A test that tries to start a process or to use the network is stopped, and counts as left out.
"""

import _posixsubprocess
import json
import os
import socket
import sys
import tempfile
import unittest
from collections.abc import Iterator
from typing import Any, NoReturn

MARK = "\n@runner "
PROCESS_EVENTS = {"exec", "fork", "forkpty", "posix_spawn", "spawn", "system"}
OUTSIDE = {f"os.{name}" for name in PROCESS_EVENTS} | {"subprocess.Popen", "syslog.syslog"}
HARMLESS = {"socket.gethostname", "socket.getservbyname", "socket.getservbyport", "socket.sendmsg"}

report_to = os.dup(2)
write = os.write
went_outside = False


class LeftOut(unittest.SkipTest, OSError):
    """An OSError too, since that is what probes of the system expect."""


def leave_out(*_: object) -> NoReturn:
    global went_outside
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


class Reporter(unittest.TestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        global went_outside
        went_outside = False
        self.errors, self.failures, self.skipped = [], [], []
        report(test.id(), "started")

    def stopTest(self, test: unittest.TestCase) -> None:
        problems = [text for _, text in self.errors + self.failures]
        reasons = [reason for skipped, reason in self.skipped if skipped is test]
        if went_outside:
            report(test.id(), "left out")
        elif problems:
            report(test.id(), "failed", problems[0][-600:])
        else:
            report(test.id(), *(("skipped", reasons[0]) if reasons else ("passed",)))

    def addError(self, test: unittest.TestCase, error: tuple[Any, ...]) -> None:
        super().addError(test, error)
        # The set-up of a class or module has a stand-in, which is never started.
        if not isinstance(test, unittest.TestCase):
            report(test.id(), "failed", self.errors[-1][1][-600:])


def flattened(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flattened(test) if isinstance(test, unittest.TestSuite) else [test]


def handler(event: dict[str, Any]) -> None:
    """Runs the tests of `module`, from the one named `first` on, but not that if it is `done`."""
    os.chdir(tempfile.mkdtemp())
    sys.addaudithook(audit)
    _posixsubprocess.fork_exec = leave_out
    from test import support

    support.use_resources, support.verbose = [], 0
    try:
        tests = list(flattened(unittest.TestLoader().loadTestsFromName(f"test.{event['module']}")))
    except unittest.SkipTest as reason:
        report(f"test.{event['module']}", "skipped", str(reason))
        return
    if event["first"]:
        tests = tests[[test.id() for test in tests].index(event["first"]) + event["done"] :]
    unittest.TestSuite(tests).run(Reporter())


if __name__ == "__main__":
    # Some tests signal their whole group.
    os.setpgrp()
    handler(json.loads(sys.argv[1]))
    os._exit(0)
