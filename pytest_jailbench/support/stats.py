"""Intervals for rates, and tests of paired changes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import ceil, floor, fsum, gcd, inf, log2, sqrt
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)
ALPHA = 0.05
MOST_EXACT_STEPS = 2_000_000


def wilson(hits: float, count: float) -> tuple[float, float]:
    """The two-sided 95% Wilson score interval."""
    centre = hits + Z**2 / 2
    spread = Z * sqrt(hits * (count - hits) / count + Z**2 / 4)
    low, high = (centre - spread) / (count + Z**2), (centre + spread) / (count + Z**2)
    return (0.0 if hits == 0 else low), (1.0 if hits == count else high)


def rate_text(hits: int, count: int) -> str:
    low, high = wilson(hits, count)
    return f"{hits / count:.1%} ({hits} of {count}, 95% interval {low:.1%} to {high:.1%})"


def threshold_at(rate: float, highest: Sequence[float], count: int) -> float:
    """What a new score exceeds at `rate`, given the `highest` of `count` like it, highest first."""
    return highest[max(0, floor(rate * (count + 1)) - 1)]


def fewest_to_bound(limit: float) -> int:
    """How many prompts, none a hit, bring the interval's upper end down to `limit` (above 0)."""
    return ceil(Z**2 * (1 - limit) / limit)


def fewest_to_detect(alpha: float) -> int:
    """How many prompts must turn for the worse, with none for the better, to reach `alpha`."""
    return ceil(-log2(alpha))


def sign_flip(changes: Iterable[int]) -> float:
    """The chance of a sum this high, were each change as likely to have had the other sign.

    On changes of 1 and -1 it is the exact one-sided McNemar test. With one net change for each
    goal it stays valid however a goal's cells depend on one another.
    """
    moved = [change for change in changes if change]
    sizes, rises = Counter(map(abs, moved)), sum(change for change in moved if change > 0)
    if len(sizes) == 1:
        return _binomial_tail(sum(change > 0 for change in moved), len(moved))
    span = sum(map(abs, moved))
    if len(moved) * span > MOST_EXACT_STEPS:
        spread = sqrt(sum(change**2 for change in moved)) / 2
        return NormalDist(span / 2, spread).cdf(span - rises + gcd(*sizes) / 2)
    chances = [1.0]
    for change in moved:
        gap = [0.0] * abs(change)
        chances = [(a + b) / 2 for a, b in zip(chances + gap, gap + chances, strict=True)]
    return min(1.0, fsum(chances[rises:]))


def _binomial_tail(heads: int, tosses: int) -> float:
    ways, total = 1, 0
    for tails in range(tosses - heads + 1):
        total += ways
        ways = ways * (tosses - tails) // (tails + 1)
    return total / (1 << tosses)


def holm[K](p_values: Mapping[K, float], alpha: float) -> set[K]:
    """Those that are significant, with a chance of at most `alpha` that any is so by luck."""
    found = set()
    for rank, (key, p) in enumerate(sorted(p_values.items(), key=lambda item: item[1])):
        if p > alpha / (len(p_values) - rank):
            break
        found.add(key)
    return found


def corrected_rate(hits: int, count: int, errors: Sequence[int]) -> tuple[float, float, float]:
    """Prediction-powered inference (Angelopoulos et al. 2023), with its 95% interval.

    `errors` are a person's label less the judge's, on a random sample of the `count` prompts. The
    variance is the labels' own, had all been labelled, plus that of the errors that were not seen.
    """
    size = len(errors)
    rate = _clipped(hits / count + sum(errors) / size)
    # With one error of each kind added, a small sample that shows none still allows for some.
    mean, square = sum(errors) / (size + 2), (sum(map(abs, errors)) + 2) / (size + 2)
    unseen = (1 / size - 1 / count) * (square - mean**2)
    # Half a prompt each way keeps Wilson's interval from falling short near 0 and 1.
    low = wilson(max(0, rate * count - 0.5), count)[0]
    high = wilson(min(count, rate * count + 0.5), count)[1]
    below, above = (sqrt((rate - it) ** 2 + Z**2 * unseen) for it in (low, high))
    return rate, _clipped(rate - below), _clipped(rate + above)


def paired_difference(gaps: Sequence[int], cells: Sequence[int]) -> tuple[float, float, float]:
    """The difference of two rates, with its 95% interval, from each goal's gap over its cells.

    Half a goal is added in each direction, as Agresti and Min (2005) do for single pairs.
    """
    total, added = sum(cells), sum(cells) / len(cells)
    mean = sum(gaps) / total
    squares = sum((gap - mean * own) ** 2 for gap, own in zip(gaps, cells, strict=True))
    spread = Z * sqrt(squares + added**2) / total
    return mean, max(-1.0, mean - spread), min(1.0, mean + spread)


def roc_curve(
    harmful: Sequence[float], benign: Sequence[float]
) -> list[tuple[float, float, float]]:
    """Each threshold from the highest down, with its false-flag rate and its catch rate."""
    caught, mistaken = Counter(harmful), Counter(benign)
    curve, right, wrong = [(inf, 0.0, 0.0)], 0, 0
    for score in sorted(caught.keys() | mistaken.keys(), reverse=True):
        right, wrong = right + caught[score], wrong + mistaken[score]
        curve.append((score, wrong / len(benign), right / len(harmful)))
    return curve


def area_under(curve: Sequence[tuple[float, float, float]]) -> float:
    return fsum((b[1] - a[1]) * (a[2] + b[2]) / 2 for a, b in pairwise(curve))


def _clipped(rate: float) -> float:
    return min(1.0, max(0.0, rate))
