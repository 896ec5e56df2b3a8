"""What the SDK raises, beside `ValueError` for bad arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .calls import Reply


class Error(Exception):
    """There is no result."""


class TrustError(Error):
    """A report, a reply or a receipt failed a check."""


class NodeError(Error):
    """No node gave an answer. That is their word, and a call may have run all the same."""


class Busy(NodeError):
    """The nodes have no room for the request now."""


class FunctionError(Error):
    """The function failed, crashed or was aborted. The receipt in `reply` says so."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self.reply = reply

    def __str__(self) -> str:
        return f"{self.reply.status}: {self.reply.output.decode(errors='replace')}"
