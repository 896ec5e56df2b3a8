"""The top file of a folder. It reports on the files beside it, and then spoils them."""

import os
from pathlib import Path

import near

from .tools import far


def handler(_event: object) -> list[object]:
    words = Path(__file__).parent / "data/é.txt"
    found = [near.VALUE, far.VALUE, words.read_text(), sorted(os.listdir())]
    with open("data/é.txt", "r+") as file:
        file.write("PR")
        file.truncate(7)
        file.truncate(9)
    assert words.read_bytes() == b"PRivate\0\0"
    os.rename("data/empty", "moved")
    return found
