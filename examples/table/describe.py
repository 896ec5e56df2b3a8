"""Gives the mean and the standard deviation of the column that `parse` made."""

from statistics import fmean, pstdev
from typing import Any


def handler(rows: int, context: Any) -> dict[str, float]:  # noqa: ANN401
    column = context.objects[0].cast("d")
    return {"mean": fmean(column), "deviation": pstdev(column)}
