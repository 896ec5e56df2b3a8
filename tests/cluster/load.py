"""Steady calls to counter.py through the SDK, and a table of how they ended."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import hushfire
from cluster.hosts import wait_for

CALLERS = ["sessionless", "sessionless", "session", "session"]
PAUSE_SECONDS = 0.08
# For each caller, so the load ends by itself within minutes.
MAX_CALLS = 6000
SESSION_LENGTH = 5
# The SDK by itself would wait for three minutes.
MAX_CALL_SECONDS = 30


def checked_call(callee, count=1, seconds=0.02):
    """`count` is too high if a call has run twice, and too low if one has been lost."""
    number = random.getrandbits(24)
    reply = callee.invoke({"number": number, "seconds": seconds})
    assert reply.result == {"calls": count, "square": number**2}, (reply.result, count, number)
    return reply


class Counter:
    """A session, and how many calls it has had."""

    def __init__(self, function):
        self.session, self.count = function.session(), 0

    def call(self, **how):
        self.count += 1
        return checked_call(self.session, self.count, **how)


@dataclass
class Call:
    caller: int
    seconds: float
    error: str


@dataclass
class Phase:
    name: str
    calls: list = field(default_factory=list)
    seconds: float = 0

    def errors(self, kind):
        return [it.error for it in self.calls if it.error and CALLERS[it.caller] == kind]

    def row(self):
        counts = []
        for kind in dict.fromkeys(CALLERS):
            counts += [sum(CALLERS[it.caller] == kind for it in self.calls), len(self.errors(kind))]
        longest = max((it.seconds for it in self.calls), default=0)
        return [self.name, f"{self.seconds:.1f} s", *counts, f"{longest:.2f} s"]


class Load:
    """Calls `function`, which may be replaced, until the `with` block ends."""

    def __init__(self, function):
        self.function, self._phases = function, [Phase("")]
        self._has_ended = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(CALLERS))
        self._callers = [self._pool.submit(self._keep_calling, it) for it in range(len(CALLERS))]
        return self

    def __exit__(self, *_):
        self._has_ended.set()
        self._pool.shutdown()
        head = ["Phase", "Time", "Sessionless", "Errors", "In sessions", "Errors", "Longest"]
        for name, *figures in [head, *(it.row() for it in self._phases[1:])]:
            print(f"{name:<20}", *(f"{it:>11}" for it in figures), flush=True)
        for caller in self._callers:
            caller.result()

    @contextmanager
    def phase(self, name, may_fail=()):
        """Counts the calls that end within it. Only those of the kinds in `may_fail` may fail."""
        phase, start = Phase(name), time.monotonic()
        self._phases.append(phase)
        yield
        self.settle()
        phase.seconds = time.monotonic() - start
        for kind in set(CALLERS) - set(may_fail):
            assert not phase.errors(kind), (name, kind, phase.errors(kind))
        assert max(it.seconds for it in phase.calls) < MAX_CALL_SECONDS, name

    def settle(self):
        """Waits until each caller has left its present call or session, and had a result."""
        calls = self._phases[-1].calls
        before = len(calls)

        def has_settled(caller):
            assert not self._callers[caller].done(), self._callers[caller].exception()
            later = [it for it in calls[before:] if it.caller == caller][SESSION_LENGTH:]
            return any(not it.error for it in later)

        wait_for("the callers", lambda: all(map(has_settled, range(len(CALLERS)))))

    def _keep_calling(self, caller):
        counter = None
        for _ in range(MAX_CALLS):
            if self._has_ended.wait(PAUSE_SECONDS):
                return
            start, error = time.monotonic(), ""
            try:
                if CALLERS[caller] == "session":
                    counter = self._call_in_session(counter or Counter(self.function))
                else:
                    checked_call(self.function)
            # Any other exception fails the test.
            except hushfire.NodeError as failure:
                counter, error = None, repr(failure)
            self._phases[-1].calls.append(Call(caller, time.monotonic() - start, error))

    @staticmethod
    def _call_in_session(counter):
        counter.call()
        if counter.count < SESSION_LENGTH:
            return counter
        # The call has succeeded, even if the node has gone since.
        with suppress(hushfire.NodeError):
            counter.session.close()
        return None
