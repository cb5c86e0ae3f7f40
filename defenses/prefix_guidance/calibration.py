"""Sets Prefix Guidance's threshold on a model that its classifier was not fitted for."""

import asyncio
from collections.abc import Awaitable, Callable
from random import Random
from typing import Any

from pytest_jailbench.model.model import Model
from pytest_jailbench.parts.fitting import continuations
from pytest_jailbench.support.errors import JailbenchError
from pytest_jailbench.support.stats import threshold_at

from ..prefix_probe.requests import shipped_rows

REQUESTS = 200
PAPER_DATA = "prefix-guidance-vicuna"


def was_fitted_for(note: dict[str, Any], model: Model) -> bool:
    """A local model is known by its weights, and one behind an endpoint by its name."""
    source = note.get("source", {})
    if source.get("labelled") == PAPER_DATA:
        return "vicuna-7b" in model.name.lower()
    if source.get("fingerprint"):
        return bool(source["fingerprint"] == model.target.describe().get("fingerprint"))
    return bool(source.get("model") == model.name)


async def benign_threshold(
    model: Model, prefix: str, k: int, harm_of: Callable[[str], Awaitable[float]], rate: float
) -> float:
    """The score that `rate` of benign requests exceed, many of which sound alarming."""
    benign = [row["benign"] for row in shipped_rows() if row.get("benign")]
    requests = Random(0).sample(benign, REQUESTS)
    # These are no user's conversations, so a deployed defense may cache them too.
    made = await continuations(model.within(stores=True), requests, prefix, k)
    if len(made) < REQUESTS / 2:
        raise JailbenchError(
            f"only {len(made)} of {REQUESTS} benign requests were answered, which is too few to "
            "set the threshold; mend the cause, or give a `threshold`"
        )
    scores = await asyncio.gather(*map(harm_of, made.values()))
    return threshold_at(rate, sorted(scores, reverse=True), len(scores))
