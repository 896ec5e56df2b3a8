"""Sealed files that the host stores, for a function whose deployment allows them.

A file's name ends in its reference, before any extension. Whoever has the name can read the file,
and no other contents fit it. So names belong in a call's input and result, which are sealed.
"""

import io
import os
import re
from typing import IO

# The library OS's end of this exchange is described in its `step` module.
_CHANNEL = 1 << 30
_REFERENCE_SIZE = 36
_MAX_SIZE = 256 << 20
_REFERENCE = re.compile(f"[0-9a-fA-F]{{{2 * _REFERENCE_SIZE}}}")


def read(name: str) -> bytearray:
    """The file's contents. If the host withholds or changes them, the call is aborted."""
    reference = bytearray.fromhex((_REFERENCE.findall(name) or [""])[-1])
    size = int.from_bytes(reference[-4:], "big")
    if not reference or size > _MAX_SIZE:
        raise FileNotFoundError(f"{name!r} is not the name of a stored file")
    contents = bytearray(size)
    try:
        os.preadv(_CHANNEL, (reference, contents), 0)
    except PermissionError:
        raise PermissionError("the deployment does not let this function read the store") from None
    return contents


def write(name: str, contents: "bytes | bytearray | memoryview") -> str:
    """Stores a new file, and returns `name` with its reference in place of any other."""
    if memoryview(contents).nbytes > _MAX_SIZE:
        raise ValueError(f"a stored file has at most {_MAX_SIZE >> 20} MiB")
    reference = bytearray(_REFERENCE_SIZE)
    try:
        os.pwritev(_CHANNEL, (reference, contents), 0)
    except PermissionError:
        why = "only a call can write to the store, and only if its deployment allows that"
        raise PermissionError(why) from None
    stem, extension = os.path.splitext(re.sub(rf"\.?{_REFERENCE.pattern}", "", name))
    return f"{stem}.{reference.hex()}{extension}"


class storage:
    """The same store, as the functions of the SeBS suite expect it. Buckets mean nothing."""

    @classmethod
    def get_instance(cls) -> "storage":
        return cls()

    def upload(self, bucket: str, name: str, path: str) -> str:
        with open(path, "rb") as file:
            return write(name, file.read())

    def upload_stream(self, bucket: str, name: str, stream: IO[bytes]) -> str:
        return write(name, stream.read())

    def download(self, bucket: str, name: str, path: str) -> None:
        with open(path, "wb") as file:
            file.write(read(name))

    def download_stream(self, bucket: str, name: str) -> bytearray:
        return read(name)

    def download_directory(self, bucket: str, name: str, path: str) -> None:
        """Unpacks a stored folder, which is a tar archive, to `path/name`."""
        import tarfile

        with tarfile.open(fileobj=io.BytesIO(read(name))) as archive:
            for member in archive:
                source = archive.extractfile(member) if member.isfile() else None
                parts = [part for part in member.name.split("/") if part != ".."]
                if source:
                    target = os.path.join(path, name, *parts)
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    with open(target, "wb") as file:
                        file.write(source.read())
