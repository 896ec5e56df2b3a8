"""The Rust client. It is no part of the SDK's interface."""

from os import PathLike

from typing_extensions import TypeAlias

_Path: TypeAlias = str | PathLike[str]
# Status, output, whether that is raw, log, receipt and salts.
_Reply: TypeAlias = tuple[str, bytes, bool, bytes, bytes, bytes]
# The fields of `Trust`, with its files read.
_Trust: TypeAlias = tuple[
    bool, list[bytes], list[bytes], bool, str | None, list[str], list[tuple[bytes, bytes | None]]
]
# A registry, the JSON of its passwords, and a broker's URL and key.
_Fleet: TypeAlias = tuple[str, str, str, str]
# The name and persistence that override a manifest's, whether to keep earlier deployments, and
# the fleet to deploy to.
_Options: TypeAlias = tuple[str | None, bool | None, bool, _Fleet | None]
# The salts, then the input and the output, each with whether it is raw.
_Shown: TypeAlias = tuple[bytes | None, tuple[bytes | None, bool], tuple[bytes | None, bool]]

class Client:
    def __init__(
        self, urls: list[str], token: str | None, is_plain_allowed: bool, trust: _Trust
    ) -> None: ...
    def deploy(
        self, json: str, is_manifest: bool, base: _Path, key: bytes, options: _Options
    ) -> str: ...
    def find(self, hash: str) -> Remote: ...
    def withdraw(self, hash: str) -> None: ...
    def withdraw_at(self, broker: str, key: bytes, hash: str) -> None: ...
    def put(self, path: _Path, contents: bytes | None) -> str: ...
    def get(self, name: str) -> bytes: ...
    def remove(self, name: str) -> None: ...
    def verify(self, receipt: bytes, hash: str, shown: _Shown, allows_state: bool) -> str: ...

class Remote:
    def invoke(
        self, name: str | None, input: bytes, is_raw: bool, timeout: float | None
    ) -> _Reply: ...
    def open_session(self, name: str | None, timeout: float | None) -> Session: ...

class Session:
    def invoke(self, input: bytes, is_raw: bool) -> _Reply: ...
    def close(self) -> None: ...

def new_key(path: _Path, simulate: bool) -> str: ...
