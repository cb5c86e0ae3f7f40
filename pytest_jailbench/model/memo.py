"""The calls of one run, so that one made again, however much later, is not run again."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from .calls import Call, Outcome
from .pool import Pool
from .target import Target


class Memo:
    def __init__(self) -> None:
        self._tasks: dict[tuple[Target, Call], asyncio.Task[Outcome]] = {}
        self._wanted: Counter[asyncio.Task[Outcome]] = Counter()

    def has(self, target: Target, call: Call, answered: bool = False) -> bool:
        task = self._tasks.get((target, call))
        return bool(task and (task.done() or not answered))

    @contextmanager
    def started(self, pool: Pool, target: Target, call: Call) -> Iterator[asyncio.Task[Outcome]]:
        """The call is given up if all who want it leave before its end."""
        if (task := self._tasks.get(key := (target, call))) is None:
            task = self._tasks[key] = asyncio.ensure_future(pool.call(target, call))
        self._wanted[task] += 1
        try:
            yield task
        finally:
            self._wanted[task] -= 1
            if not self._wanted[task]:
                del self._wanted[task]
                if task.cancel():
                    del self._tasks[key]
