import time


def handler(seconds: float) -> float:
    if seconds:
        time.sleep(seconds)
    return seconds
