"""Takes the column from `parse` and its statistics from `describe`, and lists the outliers."""

from typing import Any


def handler(event: dict[str, Any], context: Any) -> dict[str, object]:  # noqa: ANN401
    column = context.objects["parse"][0].cast("d")
    mean, deviation = event["describe"]["mean"], event["describe"]["deviation"]
    outliers = [
        {"row": row, "value": value}
        for row, value in enumerate(column, 1)
        if abs(value - mean) > 3 * deviation
    ]
    return {"rows": event["parse"], "mean": mean, "outliers": outliers}
