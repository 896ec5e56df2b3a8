"""Deploy and call Python functions in attested, confidential microVMs."""

from .calls import Deployment, Function, Reply, Session
from .client import Client, Fleet, Trust, new_key, verify_receipt
from .errors import Busy, Error, FunctionError, NodeError, TrustError

__all__ = [
    "Busy",
    "Client",
    "Deployment",
    "Error",
    "Fleet",
    "Function",
    "FunctionError",
    "NodeError",
    "Reply",
    "Session",
    "Trust",
    "TrustError",
    "new_key",
    "verify_receipt",
]
