"""The function of the benchmark `numpy-cold`."""

import numpy as np


def handler(event: dict[str, int]) -> dict[str, int]:
    return {"next": int(np.add(event["number"], 1))}
