"""How much slower one set of timings is than another: Yuen's test on the trimmed means of their logarithms."""

import math
from collections.abc import Sequence
from functools import cache

# Of the runs, at each end. A machine's hiccups fall there.
_TRIMMED = 0.2
# Beyond this the distribution hardly narrows, and staying here errs towards a wider interval.
_MOST_FREEDOM = 200


def ratio_with_interval(old: Sequence[float], new: Sequence[float], risk: float) -> tuple[float, float, float]:
    """new / old, and bounds that miss the true ratio with the probability `risk`."""
    (before, old_spread, old_kept), (after, new_spread, new_kept) = _trimmed(old), _trimmed(new)
    spread, margin = old_spread + new_spread, 0.0
    if spread > 1e-24:
        freedom = spread**2 / (old_spread**2 / (old_kept - 1) + new_spread**2 / (new_kept - 1))
        margin = t_bound(min(max(1, int(freedom + 1e-9)), _MOST_FREEDOM), risk) * math.sqrt(spread)
    ratio, low, high = (math.exp(max(-700, min(700, after - before + side))) for side in (0, -margin, margin))
    return ratio, low, high


def typical(samples: Sequence[float]) -> float:
    return math.exp(_trimmed(samples)[0])


def _trimmed(samples: Sequence[float]) -> tuple[float, float, int]:
    """The mean, the square of its error, and how many runs it rests on."""
    logs, cut = sorted(map(math.log, samples)), int(_TRIMMED * len(samples))
    kept = logs[cut : len(logs) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = math.fsum(winsorised) / len(winsorised)
    squares = math.fsum((value - centre) ** 2 for value in winsorised)
    return math.fsum(kept) / len(kept), squares / max(1, len(kept) * (len(kept) - 1)), len(kept)


@cache
def t_bound(freedom: int, risk: float) -> float:
    """The size that Student's t exceeds with this probability."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(freedom, angle) < 1 - risk else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _t_within(freedom: int, angle: float) -> float:
    """The finite series for whole degrees of freedom, where tan(angle) is t over their root."""
    is_odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if is_odd else math.sin(angle) * total
