"""Says how many calls its state has seen, and gives a result that only this call could have."""

import time

calls = 0


def handler(event):
    global calls
    calls += 1
    time.sleep(event["seconds"])
    return {"calls": calls, "square": event["number"] ** 2}
