"""Decides which calls start, at the beginning of a batch and while it runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ...model.batcher import Queue
from ...model.calls import Call, Outcome
from ...support.errors import SampleError
from .continuation import Continuation
from .jobs import Job, Jobs, job_key
from .packed.prefix_cache import PrefixCache, conversation, leads_on

Finished = list[tuple[Call, Outcome | Exception]]


class Intake:
    def __init__(
        self,
        calls: Sequence[Call],
        queue: Queue[Call],
        jobs: Jobs,
        prefix_cache: PrefixCache | None,
    ) -> None:
        self._queue, self._jobs, self._prefix_cache = queue, jobs, prefix_cache
        self._pending: dict[Call, list[Call]] = defaultdict(list)
        self._rows: dict[Call, Continuation] = {}
        self._ended: Finished = []
        self._add(calls)

    def start(self, suits: Callable[[Call], bool] = bool) -> list[Job]:
        """First the calls that go on from the prefix cache, then new ones until they fill it."""
        self._add(self._queue.arrivals())
        cache = self._prefix_cache
        kept = {key: cache and cache.get(key) for key in self._pending}
        if not (keys := list(filter(suits, kept))):
            return []
        taken = self._spoken_for() | {
            conversation(key): len(it.ids) for key, it in kept.items() if it
        }
        room = cache.capacity - sum(taken.values()) if cache else 0
        started = []
        for key in sorted(
            keys, key=lambda it: (not kept[it], [own[:2] for own in it.prompt.turns])
        ):
            job, failed = self._jobs.make(self._pending[key])
            if job and cache and leads_on(job.call) and not kept[key]:
                before = taken.get(conversation(key), 0)
                room -= max(0, job.size - before)
                if room < 0 and taken:
                    break
                taken[conversation(key)] = max(before, job.size)
            del self._pending[key]
            self._ended += failed
            started += [job] if job else []
            if isinstance(job, Continuation):
                self._rows |= {listener.call: job for listener in job.listeners}
        return started

    def ended(self) -> Finished:
        """The calls that could not start, and those that no one awaits any more."""
        for call in self._queue.withdrawals():
            if (row := self._rows.get(call)) and call in (it.call for it in row.listeners):
                row.listeners = [it for it in row.listeners if it.call != call]
                self._ended.append((call, SampleError("no one awaits it")))
        ended, self._ended = self._ended, []
        return ended

    def _add(self, calls: Sequence[Call]) -> None:
        for call in calls:
            self._pending[job_key(call)].append(call)

    def _spoken_for(self) -> dict[object, int]:
        """The room in the prefix cache that unfinished rows will fill, or have yet to read."""
        self._rows = {call: row for call, row in self._rows.items() if row.listeners}
        taken: dict[object, int] = {}
        for row in self._rows.values() if self._prefix_cache else ():
            if leads_on(row.call):
                taken[conversation(row.call)] = row.size
            elif not row.new and self._prefix_cache and (kept := self._prefix_cache.get(row.call)):
                taken[conversation(row.call)] = len(kept.ids)
        return taken
