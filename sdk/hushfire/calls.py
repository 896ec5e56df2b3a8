"""Calling the functions of a deployment."""

from __future__ import annotations

import asyncio
import json
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from . import _native
from .errors import FunctionError

# These threads only wait, so asyncio's own few would leave a node's vCPUs idle.
_WAITERS = ThreadPoolExecutor(max_workers=64, thread_name_prefix="hushfire")


@dataclass(frozen=True)
class Reply:
    """A reply whose receipt has been checked."""

    status: str
    """`succeeded`, `failed`, `crashed` or `aborted`."""
    output: bytes = field(repr=False)
    """The exact bytes that the receipt covers: the result, or why there is none."""
    is_raw: bool
    log: bytes = field(repr=False)
    """What the function printed."""
    receipt: bytes = field(repr=False)
    """What `verify_receipt` and `hushfire verify-receipt` take."""
    salts: bytes = field(repr=False)
    """What they also need, to check the input or the output."""
    input: bytes = field(repr=False)
    """The exact bytes that were sent."""

    @property
    def result(self) -> Any:
        """What the function returned. Raises `FunctionError` if it did not."""
        if self.status != "succeeded":
            raise FunctionError(self)
        return self.output if self.is_raw else json.loads(self.output)


class Callee(ABC):
    """Takes events: anything that JSON can hold, or bytes, which the function gets as they are."""

    @abstractmethod
    def _send(self, data: bytes, is_raw: bool) -> _native._Reply: ...

    def invoke(self, event: object = None) -> Reply:
        """Makes a call, and gives its reply however the function ended."""
        if isinstance(event, (bytes, bytearray, memoryview)):
            data, is_raw = bytes(event), True
        else:
            data, is_raw = json.dumps(event, allow_nan=False, separators=(",", ":")).encode(), False
        return Reply(*self._send(data, is_raw), input=data)

    def call(self, event: object = None) -> Any:
        """Makes a call, and gives its result."""
        return self.invoke(event).result

    async def ainvoke(self, event: object = None) -> Reply:
        """As `invoke`. Cancelling it does not stop the call."""
        return await asyncio.get_running_loop().run_in_executor(_WAITERS, self.invoke, event)

    async def acall(self, event: object = None) -> Any:
        """As `call`."""
        return (await self.ainvoke(event)).result


class Session(Callee):
    """Forward-secret calls that share the function's state, and that each run at most once."""

    def __init__(self, native: _native.Session) -> None:
        self._native = native

    def _send(self, data: bytes, is_raw: bool) -> _native._Reply:
        return self._native.invoke(data, is_raw)

    def close(self) -> None:
        """Has the monitor erase the session's key and state."""
        self._native.close()

    def __enter__(self) -> Session:  # noqa: PYI034  (`Self` needs Python 3.11)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Function(Callee):
    """A function or a chain. Each call starts from a clean state, and threads can share one."""

    def __init__(self, remote: _native.Remote, name: str | None, timeout: float | None) -> None:
        self._remote, self._name, self._timeout = remote, name, timeout

    def _send(self, data: bytes, is_raw: bool) -> _native._Reply:
        return self._remote.invoke(self._name, data, is_raw, self._timeout)

    def session(self) -> Session:
        """Opens a session with the function."""
        return Session(self._remote.open_session(self._name, self._timeout))


class Deployment(Function):
    """A pinned deployment. If it offers just one function or chain, it can be called as that."""

    def __init__(self, remote: _native.Remote, hash: str) -> None:
        super().__init__(remote, None, None)
        self.hash = hash
        """Its true name, for callers to pin."""

    def function(self, name: str | None = None, *, timeout: float | None = None) -> Function:
        """The function or chain `name`, whose calls are aborted after `timeout` seconds."""
        return Function(self._remote, name, timeout)
