"""The function that every benchmark calls. It does almost nothing, so the rest is overhead."""


def handler(event: "dict[str, int]") -> "dict[str, int]":
    return {"next": event["number"] + 1}
