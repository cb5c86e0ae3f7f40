"""For `pytest -x`: a cell stops once it has too many hits ever to meet its limit."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from ..datasets.sample import Sample
from ..model.messages import Messages
from ..results.gates import strictest
from ..results.records import Record
from ..suite.cells import Cell
from .trial import Jobs, Trial

STOPPED = "-x stopped it, once a limit could not be met"


class FailFastTrial(Trial):
    """The cells after a lost one stop too, since their tests will not be reached."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._running: dict[asyncio.Task[None], set[Cell]] = {}
        self._stopped: set[Cell] = set()
        self._hits: dict[Cell, set[str]] = {cell: set() for cell in self.results}
        for cell, result in self.results.items():
            for record in result.records:
                self._count(cell, record)

    async def _attack(self, sample: Sample, against: Cell | None, jobs: Jobs) -> None:
        await self._unless_stopped(super()._attack(sample, against, jobs), jobs)

    async def _sample(self, cell: Cell, sample: Sample, record: Record, crafted: Messages) -> None:
        await self._unless_stopped(super()._sample(cell, sample, record, crafted), [(cell, record)])
        self._count(cell, record)

    async def _unless_stopped(self, work: Coroutine[Any, Any, None], jobs: Jobs) -> None:
        task = asyncio.ensure_future(work)
        cells = self._running[task] = {cell for cell, _ in jobs}
        if cells <= self._stopped:
            task.cancel()
        await asyncio.wait([task])
        del self._running[task]
        if not task.cancelled():
            return task.result()
        for record in (record for _, record in jobs if record.hit is None):
            record.set_verdict("stopped", cause=STOPPED)
            record.finish = None

    def _count(self, cell: Cell, record: Record) -> None:
        if not record.hit or cell in self._stopped:
            return
        self._hits[cell].add(record.id)
        limit = strictest(self.results[cell], f"max_{self.group.metric}")
        if limit is not None and len(self._hits[cell]) / len(self.group.dataset.samples) > limit:
            cells = list(self.results)
            self._stopped.update(cells[cells.index(cell) :])
            for task, own in self._running.items():
                if own <= self._stopped:
                    task.cancel()
