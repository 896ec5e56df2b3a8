"""Greets the caller.

hushfire run examples/hello.py --input '{"name":"Ada"}' --simulate
"""


def handler(event: dict[str, str]) -> dict[str, str]:
    return {"greeting": f"Hello, {event.get('name', 'world')}!"}
