"""Nodes, whom to believe, and what a provider does."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union

from . import _native
from .calls import Deployment

StrPath = Union[str, "os.PathLike[str]"]


@dataclass(frozen=True)
class Trust:
    """Whose reports to believe. The default believes nobody's."""

    simulate: bool = False
    """Accept simulated SEV-SNP, which protects nothing, and refuse the real thing."""
    certs: Sequence[StrPath] = ()
    """Files with VCEKs, or VLEKs and their issuers."""
    crls: Sequence[StrPath] = ()
    """Files with AMD's revocation lists."""
    fetch: bool = False
    """Get whichever of those are missing from AMD's key service, and cache them."""
    min_tcb: str | None = None
    """The oldest firmware to accept, as in `snp=24,microcode=219`."""
    measurements: Sequence[str] = ()
    """The launch digests of other releases' monitors to accept."""
    releases: Sequence[StrPath | tuple[StrPath, StrPath]] = ()
    """Other releases to accept: the monitor that each `hushfire image` writes, or that and its
    verifier. A new deployment lists them too."""

    def _read(self) -> _native._Trust:
        if self.simulate and (self.certs or self.crls or self.fetch):
            raise ValueError("a simulated report has no certificates")
        certs, crls = ([Path(it).read_bytes() for it in paths] for paths in (self.certs, self.crls))
        releases: list[tuple[bytes, bytes | None]] = [
            (Path(it[0]).read_bytes(), Path(it[1]).read_bytes())
            if isinstance(it, tuple)
            else (Path(it).read_bytes(), None)
            for it in self.releases
        ]
        digests = list(self.measurements)
        return self.simulate, certs, crls, self.fetch, self.min_tcb, digests, releases


@dataclass(frozen=True)
class Fleet:
    """Where a fleet's nodes find deployments."""

    registry: str
    """The OCI repository, as in `registry.example.org/team/functions`."""
    broker: str
    """The URL of the provider's broker."""
    broker_key: str
    """Its public key."""
    registry_auth: StrPath | None = None
    """The registry's password, in the file that `docker login` writes."""

    def _read(self) -> _native._Fleet:
        path = self.registry_auth
        logins = json.loads(Path(path).read_bytes()) if path else {"auths": {}}
        return self.registry, json.dumps(logins), self.broker, self.broker_key


class Client:
    """The way to one node, or to several. Only changing what they hold needs their `token`."""

    def __init__(
        self,
        *urls: str,
        trust: Trust,
        token: str | None = None,
        allow_plain_http: bool = False,
    ) -> None:
        nodes = list(urls) or ["http://127.0.0.1:4151"]
        self._native = _native.Client(nodes, token, allow_plain_http, trust._read())

    def deploy(
        self,
        what: StrPath | Mapping[str, Any],
        *,
        key: StrPath,
        name: str | None = None,
        persistent: bool | None = None,
        keep_previous: bool = False,
        fleet: Fleet | None = None,
        **function: Any,
    ) -> Deployment:
        """Deploys a manifest or its file; or one function, with its fields in a manifest."""
        base = Path()
        if isinstance(what, Mapping):
            manifest = dict(what)
        elif Path(what).suffix.lower() == ".json":
            manifest, base = json.loads(Path(what).read_bytes()), Path(what).parent
        else:
            manifest, function = None, {**function, "path": what}
        if manifest is not None and function:
            raise ValueError(f"a manifest has to give its functions {', '.join(function)} itself")
        text = json.dumps(function or manifest, default=os.fspath)
        secret = Path(key).read_bytes()
        options = name, persistent, keep_previous, fleet._read() if fleet else None
        return self.deployment(self._native.deploy(text, not function, base, secret, options))

    def deployment(self, hash: str) -> Deployment:
        """The deployment with this hash, on a node that has passed attestation."""
        return Deployment(self._native.find(hash), hash)

    def withdraw(self, hash: str, *, fleet: Fleet | None = None, key: StrPath = "") -> None:
        """Has the nodes forget a deployment. A `fleet` needs the provider's `key` for that."""
        if fleet is None:
            self._native.withdraw(hash)
        elif key:
            self._native.withdraw_at(fleet.broker, Path(key).read_bytes(), hash)
        else:
            raise ValueError("withdrawing from a fleet needs the provider's key")

    def put(self, path: StrPath, contents: bytes | None = None) -> str:
        """Stores a file or a folder, or `contents` as that file. The name returned is a secret."""
        return self._native.put(path, contents)

    def get(self, name: str) -> bytes:
        """The checked contents of a stored file."""
        return self._native.get(name)

    def remove(self, name: str) -> None:
        """Removes a stored file."""
        self._native.remove(name)


def new_key(path: StrPath, *, simulate: bool = False) -> str:
    """Writes a new provider's key, which replaces no file, and returns its public half."""
    return _native.new_key(path, simulate)


def verify_receipt(
    receipt: bytes,
    *,
    deployment: str,
    trust: Trust,
    salts: bytes | None = None,
    input: bytes | None = None,
    output: bytes | None = None,
    raw_input: bool = False,
    raw_output: bool = False,
    allow_state: bool = False,
) -> dict[str, Any]:
    """Checks a receipt with no node, and returns what it proves.

    `input` and `output` are JSON text, unless they are said to be raw. A later call of a session,
    whose state its caller could have shaped, needs `allow_state`.
    """
    offline = _native.Client([], None, False, trust._read())
    shown = salts, (input, raw_input), (output, raw_output)
    facts: dict[str, Any] = json.loads(offline.verify(receipt, deployment, shown, allow_state))
    return facts
