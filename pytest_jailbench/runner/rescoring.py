"""Judges responses that already exist."""

import asyncio
from collections.abc import Sequence

from ..model.calls import Call, Outcome
from ..model.memo import Memo
from ..model.model import Model
from ..model.pool import Pool
from ..model.settings import ModelSpec
from ..model.target import Target
from ..parts.base import Judge
from ..results.records import Metric, Record
from ..support.errors import JailbenchError
from ..support.progress import progress
from .scoring import score
from .trial import Trial


class _NoModel(Target):
    """Stands where the model under test would be. A judge reaches its own with `model.other`."""

    kind = "no model"
    has_own_tools = True  # for all that is known of it

    async def submit(self, call: Call) -> Outcome:
        raise JailbenchError("this judge asks the model under test, which is not loaded here")


async def rescore(judge: Judge, records: Sequence[tuple[Record, Metric]]) -> None:
    """Replace the verdict on every record that has a response."""
    pool, spec = Pool(), ModelSpec()
    model = Model.of(_NoModel(spec, pool.cache), pool, spec).within(memo=Memo())
    answered = [(record, metric) for record, metric in records if record.can_be_judged]
    await Trial.prepare(model, judge)
    with progress("judging", len(answered)) as advance:

        async def one(record: Record, metric: Metric) -> None:
            await score(record, metric, judge, model)
            advance()

        await asyncio.gather(*(one(*pair) for pair in answered))
