"""Turns the last column of a CSV file into a data object, which later stages read in place."""

import csv
from array import array
from typing import Any


def handler(table: bytes, context: Any) -> int:  # noqa: ANN401
    _, *rows = csv.reader(table.decode("utf-8-sig").splitlines())
    column = array("d", (float(row[-1]) for row in rows if row))
    context.create(len(column) * column.itemsize).cast("d")[:] = column
    return len(column)
