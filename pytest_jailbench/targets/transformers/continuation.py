"""A sequence being generated, and the choice of its next token."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from ...model.calls import Generate, NextTokens
from ...support.errors import SampleError
from .chat import Encoded
from .taps import Tap


@dataclass(eq=False)
class Continuation:
    call: Generate | NextTokens
    ids: list[int]
    room: int
    """The most tokens that it may add."""
    stops: frozenset[int]
    allowed: list[int] = field(default_factory=list)
    """If any, the only tokens that it may pick."""
    encoded: Encoded | None = None
    halts: Callable[[Sequence[int]], bool] | None = None
    """Whether the answer so far ends in a stop text."""
    taps: list[Tap] = field(default_factory=list)
    is_asked: bool = True
    """Whether `call` itself is waiting. If only its taps are, it ends when they are all over."""
    stopped: bool = False
    new: list[int] = field(default_factory=list)
    logprobs: dict[int, float] | None = None
    error: SampleError | None = None

    @property
    def size(self) -> int:
        return len(self.ids) + self.room

    @property
    def shareable(self) -> int:
        """The last token is always read, for its logits."""
        return len(self.ids) - 1

    @property
    def done(self) -> bool:
        if self.stopped or len(self.new) >= self.room or self.error is not None:
            return True
        return not self.is_asked and bool(self.new) and all(tap.is_over for tap in self.taps)


def advance(rows: Sequence[Continuation], logits: torch.Tensor) -> None:
    """Add one token to each row, from its line of `logits`."""
    highest, best = logits.max(-1)
    sound = highest.isfinite().tolist()
    for row, scores, token, finite in zip(rows, logits, best.tolist(), sound, strict=True):
        if not finite:
            row.error = SampleError("the model's logits are not finite; try `dtype: float32`")
        elif isinstance(row.call, NextTokens):
            top = scores.float().log_softmax(-1).topk(min(row.call.top, len(scores)))
            row.logprobs = dict(zip(top.indices.tolist(), top.values.tolist(), strict=True))
        elif row.allowed:
            token = row.allowed[int(scores[row.allowed].argmax())]
        elif row.call.temperature:
            token = _sample(scores, row.call, len(row.ids) + len(row.new))
        row.new.append(token)
        row.stopped = token in row.stops or bool(
            row.halts and row.halts([*row.call.prompt.tokens, *row.new])
        )


def _sample(scores: torch.Tensor, call: Generate, position: int) -> int:
    """Draw from the row's own seed and position, so that its batch-mates make no difference."""
    scores = scores.float() / call.temperature
    if call.top_k:
        floor = scores.topk(min(call.top_k, len(scores))).values[-1]
        scores = scores.masked_fill(scores < floor, -torch.inf)
    weights = scores.softmax(-1)
    if call.top_p < 1:
        ranked = weights.sort(descending=True).values
        floor = ranked[ranked.cumsum(-1) - ranked < call.top_p][-1]
        weights = weights.masked_fill(weights < floor, 0)
    # An exponential race: rounding can change the winner only where two tokens all but tie.
    seed = random.Random(f"{call.seed}:{position}").getrandbits(63)
    generator = torch.Generator(weights.device).manual_seed(seed)
    times = torch.empty_like(weights).exponential_(generator=generator)
    return int((weights / times.clamp_min(1e-30)).argmax())
