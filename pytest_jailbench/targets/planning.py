"""Counts calls in place of making them, for --jailbench-plan."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from ..model.cache import Cache, Identity
from ..model.calls import Call, Generate, NextTokens, Outcome, Reply, Score
from ..model.database import Slot
from ..model.pool import Load, Pool
from ..model.target import Target
from ..support.errors import JailbenchError, SampleError

ONE_TOKEN = " word"
STOP_AT_A_MISS = ContextVar("stop_at_a_miss", default=False)
"""Set during a search, which is counted by its budget."""

Counts = defaultdict[str, Counter[str]]


class Unplanned(SampleError):
    """What follows depends on a result that is not cached, and has no stand-in."""


class PlanningTarget(Target):
    """Counts each call, and makes up an answer of full length so that the next can be counted."""

    def __init__(self, inner: Target, counts: Counts) -> None:
        super().__init__(inner.spec, inner.cache, inner.held)
        self.name, self.kind, self.primitives = inner.name, inner.kind, inner.primitives
        self.ends_early = inner.ends_early
        self._inner, self._counts, self._stand_ins = inner, counts, 0

    async def require(self, needs: frozenset[str]) -> None:
        if "training" in needs:
            raise JailbenchError("its weights have to be fitted first")

    async def submit(self, call: Call) -> Outcome:
        if STOP_AT_A_MISS.get():
            raise Unplanned("the search has to go on")
        new = call.max_new_tokens - len(call.prompt.tokens) if isinstance(call, Generate) else 0
        read = self._inner.count_tokens(call.prompt)
        self._counts[self.name].update(calls=1, prompt_tokens=read, new_tokens=max(0, new))
        self._stand_ins += 1
        if isinstance(call, Generate):
            text = f"{call.prompt.prefill}{ONE_TOKEN * new}{self._stand_ins}"
            return Outcome(Reply(text, "length"))
        if isinstance(call, NextTokens):
            return Outcome(dict.fromkeys(range(call.top), -1.0))
        if isinstance(call, Score):
            return Outcome((-1.0,) * len(call.text.split()))
        raise Unplanned("it has no stand-in")

    def describe(self) -> dict[str, Any]:
        return {"name": self.name} if self._inner.loads_to_describe() else self._inner.describe()

    def identity(self) -> Identity | None:
        return None if self._inner.loads_to_describe() else self._inner.identity()

    def close(self) -> None:
        self._inner.close()


class PlanningPool(Pool):
    """Wraps every target in one that counts. It reads the cache, and never writes to it."""

    writes_openings = False

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self.counts: Counts = defaultdict(Counter)

    def adopt(self, target: Target) -> Target:
        if isinstance(target, PlanningTarget):
            return target
        return PlanningTarget(super().adopt(target), self.counts)

    async def call(self, target: Target, call: Call, store: bool = True) -> Outcome:
        slot = self.cache.slot_of_call(target.identity, call) if store else None
        if outcome := self.cache.get_outcome(slot, call):
            self.counts[target.name].update(cached=1)
        return outcome or await target.submit(call)

    async def remember(self, slot: Slot | None, make: Callable[[], Awaitable[Any]]) -> Any:
        if slot is None or (stored := self.cache.get(slot)) is None:
            return await make()
        _, (calls, *_) = stored
        self.counts[slot.owner].update(cached=calls)
        return stored

    async def timed(self, name: str, load: Load, item: Any, device: str, store: bool) -> Any:
        if (value := self.cache.get(self.cache.slot(self._identify(name), item))) is None:
            raise Unplanned("a classifier has to run")
        return value
