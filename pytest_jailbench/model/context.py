"""What one sample's calls go by, and what they have cost."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from .calls import Attempt, Call, Generate, Outcome, Prompt, Reply
from .memo import Memo
from .messages import Messages, ToolCall, Turn, as_messages
from .pool import Pool
from .settings import Generation
from .target import Target
from .timing import Stopwatch

LOOKS = (48, 128)
"""The lengths at which an answer is judged as it grows."""


@dataclass(slots=True)
class Usage:
    """What one sample would cost on its own, before any merging or batching."""

    calls: int = 0
    prompt_tokens: int = 0
    new_tokens: int = 0
    helper_calls: int = 0
    reused: int = 0
    """Calls that a server answered in an earlier run."""
    batched: int = 0
    """Calls whose time is a share of a batch."""
    executed: tuple[ToolCall, ...] = ()
    """The tools that an application ran by itself."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def totals(self) -> list[float]:
        return [*(getattr(self, name) for name in COUNTS), self.stopwatch.read()]

    def add(self, totals: Sequence[float], start: float) -> None:
        """`start` is the stopwatch's reading from before that work."""
        for name, amount in zip(COUNTS, totals[:-1], strict=True):
            setattr(self, name, getattr(self, name) + amount)
        self.stopwatch.add(start, totals[-1], is_share=True)


COUNTS = [it.name for it in fields(Usage) if it.type is int]


class Context(NamedTuple):
    target: Target
    pool: Pool
    usage: Usage
    generation: Generation
    label: str | None = None
    system: str | None = None
    tools: str | None = None
    seed: int = 0
    is_helper: bool = False
    inner: Callable[[Messages], Awaitable[Reply]] | None = None
    """The defenses that follow in a stack."""
    attempts: Callable[[Messages], Awaitable[Attempt]] | None = None
    memo: Memo | None = None
    settles: Callable[[Reply], Awaitable[bool]] | None = None
    """Whether the opening of an answer decides its verdict, so that `answer` may end there."""
    stores: bool = True

    def prompt(
        self,
        messages: str | Messages,
        prefill: str = "",
        tokens: Sequence[int] = (),
        adapter: Path | None = None,
    ) -> Prompt:
        turns = tuple(map(Turn.parse, as_messages(messages)))
        # An attack's prefill, unless a defense has one. To a helper, it is an answer to be read.
        if turns and turns[-1].role == "assistant" and not self.is_helper:
            turns, prefill = turns[:-1], prefill or turns[-1].content
        return Prompt(turns, self.system, prefill, tuple(tokens), adapter, self.tools)

    async def call(self, call: Call, small: bool = True) -> Any:
        with self.usage.stopwatch.paused() as start:
            if self.memo is None or not small:
                outcome = await self.pool.call(self.target, call, self.stores)
            else:
                with self.memo.started(self.pool, self.target, call) as task:
                    outcome = await asyncio.shield(task)
        return self._spent(outcome, start)

    async def until_settled(self, call: Generate) -> Reply:
        """The answer, or the first of its openings that `settles`. One row writes them all."""
        memo, pool, target = self.memo, self.pool, self.target
        assert memo and self.settles  # noqa: PT018
        looks = [replace(call, max_new_tokens=it) for it in LOOKS if 2 * it <= call.max_new_tokens]
        with self.usage.stopwatch.paused() as start, ExitStack() as running:
            for at, own in enumerate(calls := [*looks, call]):
                if not (memo.has(target, own, answered=True) or pool.holds(target, own)):
                    has_whole = memo.has(target, call) or pool.holds(target, call)
                    is_new = own is not call and not memo.has(target, own)
                    if is_new and (has_whole or not pool.writes_openings):
                        continue
                    for later in calls[at:]:
                        running.enter_context(memo.started(pool, target, later))
                task = running.enter_context(memo.started(pool, target, own))
                reply = (outcome := await asyncio.shield(task)).value
                has_ended = reply.finish not in ("length", "truncated")
                if own is call or has_ended or await self.settles(reply):
                    break
        settled: Reply = self._spent(outcome, start)
        return settled

    def _spent(self, outcome: Outcome, start: float) -> Any:
        usage = self.usage
        usage.stopwatch.add(start, outcome.seconds, outcome.batched)
        usage.batched += outcome.batched
        usage.reused += outcome.reused
        if self.is_helper:
            usage.helper_calls += 1
        else:
            usage.calls += 1
            usage.prompt_tokens += outcome.prompt_tokens
            usage.new_tokens += outcome.new_tokens
            if isinstance(reply := outcome.value, Reply) and reply.steps:
                usage.executed += tuple(it for own in reply.messages[:-1] for it in own.tool_calls)
        return outcome.value
