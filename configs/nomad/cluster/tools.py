"""HAProxy and the registry, unpacked in a directory, since installing them would start daemons.

`cargo xtask cluster` and `cargo xtask test` run this, and link `nomad` into the same directory.
"""

from __future__ import annotations

import fcntl
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from .hosts import ClusterError, run

PACKAGES = ("haproxy", "docker-registry")


def environment(tools: Path) -> dict[str, str]:
    """All that the cluster's daemons get, so that no proxy or token of the user's reaches them."""
    programs = [tools, tools / "debian/usr/sbin", tools / "debian/usr/bin"]
    return {
        "PATH": ":".join([*map(str, programs), "/usr/sbin:/usr/bin:/sbin:/bin"]),
        "LD_LIBRARY_PATH": str(tools / "debian/usr/lib/x86_64-linux-gnu"),
    }


def download_once(tools: Path) -> None:
    """Needs no root. If the directory `debian` exists, it is complete."""
    tools.mkdir(parents=True, exist_ok=True)
    with (tools / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (tools / "debian").exists():
            return
        print(f"==> Downloading {' and '.join(PACKAGES)} to the cache", file=sys.stderr)
        scratch = tools / "partial"
        shutil.rmtree(scratch, ignore_errors=True)
        unpack_packages(scratch).rename(tools / "debian")
        shutil.rmtree(scratch)


def unpack_packages(scratch: Path) -> Path:
    """Gives a tree with `PACKAGES`, and with whichever of their libraries the host lacks."""
    for directory in "lists/partial", "archives/partial":
        (scratch / directory).mkdir(parents=True)
    apt = "apt-get", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"
    # The host's lists may be stale. A source that is unreachable matters only if it has a package.
    with suppress(ClusterError):
        run(*apt, "update")
    only_download = "--download-only", "-oDebug::NoLocking=1", "--reinstall"
    run(*apt, "install", "--yes", "--no-install-recommends", *only_download, *PACKAGES)
    for package in scratch.glob("archives/*.deb"):
        run("dpkg-deb", "--extract", package, scratch / "tree")
    return scratch / "tree"


if __name__ == "__main__":
    try:
        download_once(Path(sys.argv[1]))
    except (ClusterError, OSError) as error:
        sys.exit(f"error: {error}")
