import time

kept = []


def compute(thousands):
    total = 0
    for number in range(thousands * 1000):
        total += number
    return total


def spin(_):
    while True:
        pass


def keep(mib):
    kept.append(b"x" * (mib << 20))
    return len(kept)


def handler(event):
    what, amount = event
    return {"compute": compute, "spin": spin, "keep": keep, "sleep": time.sleep}[what](amount)
