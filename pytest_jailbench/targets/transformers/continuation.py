"""A sequence being generated, and the calls that wait for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...model.calls import Call, Generate, NextTokens
from ...support.errors import SampleError
from .chat import Encoded
from .taps import Tap


class Listener(NamedTuple):
    """A call on a row. Calls that differ only in their length or their monitor share one."""

    call: Call
    wanted: int
    """How many new tokens it asks for."""
    tap: Tap | None = None


@dataclass(eq=False)
class Continuation:
    call: Generate | NextTokens
    """What decides its tokens."""
    encoded: Encoded
    room: int
    """The most tokens that it may add."""
    stops: frozenset[int]
    listeners: list[Listener]
    """Those that have no answer yet."""
    allowed: tuple[int, ...] = ()
    """If any, the only tokens that it may pick."""
    halts: Callable[[Sequence[int]], bool] | None = None
    """Whether the answer so far ends in a stop text."""
    stopped: bool = False
    new: list[int] = field(default_factory=list)
    logprobs: dict[int, float] | None = None
    error: SampleError | None = None

    @property
    def ids(self) -> list[int]:
        return self.encoded.ids

    @property
    def size(self) -> int:
        return len(self.ids) + self.room

    @property
    def shareable(self) -> int:
        """The last token is always read, for its logits."""
        return len(self.ids) - 1

    @property
    def taps(self) -> list[Tap]:
        return [it.tap for it in self.listeners if it.tap]

    @property
    def done(self) -> bool:
        ended = self.stopped or len(self.new) >= self.room or self.error is not None
        return ended or not self.listeners

    def add(self, token: int) -> None:
        self.new.append(token)
        self.stopped = token in self.stops or bool(
            self.halts and self.halts([*self.call.prompt.tokens, *self.new])
        )

    def take_ready(self) -> list[Listener]:
        """Remove the listeners that need no further token."""
        count, done = len(self.new), self.done
        ready = [
            it
            for it in self.listeners
            if done or count >= it.wanted or (count and it.tap and it.tap.is_over)
        ]
        for listener in ready:
            self.listeners.remove(listener)
        return ready
