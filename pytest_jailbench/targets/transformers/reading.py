"""Calls that read a whole sequence and generate nothing: scores and hidden states."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...model.calls import HiddenStates, Score, States
from ...support.errors import SampleError
from .packed.kv import Block, Place
from .packed.passes import forward, input_device, plan_passes
from .packed.prefill import PrefillPass
from .packed.prefix_cache import PrefixCache, leads_on
from .taps import tapped


@dataclass(eq=False)
class Reading:
    call: Score | HiddenStates
    ids: list[int]
    start: int
    """The first position whose output is wanted. Those before it may come from another's KV."""
    end: int = 0
    """Where the prefill begins, for hidden states."""
    parts: list[Tensor] = field(default_factory=list)
    error: SampleError | None = None
    is_read: bool = False

    @property
    def done(self) -> bool:
        return self.is_read or self.error is not None

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def shareable(self) -> int:
        """States are lent along with the KV, but log-probabilities are not kept to lend."""
        return self.start if isinstance(self.call, Score) else len(self.ids) - 1

    @property
    def value(self) -> tuple[float, ...] | States:
        if isinstance(self.call, Score):
            return tuple(torch.cat(self.parts).tolist())
        states = torch.cat(self.parts, 1).numpy()
        return States(states[:, self.start : self.end], states[:, self.end :])


def read_packed(
    model: Any, readings: Sequence[Reading], chunk: int, prefix_cache: PrefixCache
) -> Iterator[list[Reading]]:
    """A reading's KV lives only until the next one has borrowed from it, unless it is kept."""
    kinds: dict[tuple[tuple[int, ...], bool], list[Reading]] = defaultdict(list)
    for reading in readings:
        reading.parts.clear()
        layers = reading.call.layers if isinstance(reading.call, HiddenStates) else ()
        kinds[layers, leads_on(reading.call)].append(reading)
    for (layers, keep), own in kinds.items():
        places = (
            (lambda it: Place(Block([it], it.size), 0, it)),
            chunk,
            None if layers else prefix_cache,
        )
        for spans in plan_passes(own, *places):
            step = PrefillPass(spans, stores=keep)
            if layers:
                _states(model, step, layers, to_the_end=keep)
            else:
                _scores(model, step)
            whole = [span for span in spans if span.end == span.row.size]
            for span in whole if keep else ():
                prefix_cache.put(span.row.call, span.row.ids, span.place.block)
            yield _as_read([span.row for span in whole])


def read_padded(model: Any, readings: Sequence[Reading]) -> Iterator[list[Reading]]:
    if not readings:
        return
    longest = max(reading.size for reading in readings)
    # No position attends to later ones, so padding on the right needs no mask.
    padded = [reading.ids + [0] * (longest - reading.size) for reading in readings]
    ids = torch.tensor(padded, device=input_device(model))
    hidden = any(isinstance(reading.call, HiddenStates) for reading in readings)
    output = model(input_ids=ids, use_cache=False, output_hidden_states=hidden)
    for at, it in enumerate(readings):
        if isinstance(it.call, HiddenStates):
            states = [output.hidden_states[layer][at, : it.size] for layer in it.call.layers]
            it.parts = [_stacked(states)]
        else:
            logits = output.logits[at, it.start : it.size - 1]
            it.parts = [_logprobs(logits, it.ids[it.start + 1 :])]
    yield _as_read(list(readings))


def _as_read(readings: list[Reading]) -> list[Reading]:
    for reading in readings:
        reading.is_read = True
    return readings


def _scores(model: Any, step: PrefillPass) -> None:
    keep: list[int] = []
    targets: list[int] = []
    counts = []
    for span, at in step.slices:
        wanted = range(max(span.start, span.row.start), min(span.end, span.row.size - 1))
        keep += [at.start + position - span.start for position in wanted]
        targets += [span.row.ids[position + 1] for position in wanted]
        counts.append(len(wanted))
    parts = _logprobs(forward(model, step, keep), targets).split(counts)
    for span, part in zip(step.spans, parts, strict=True):
        span.row.parts.append(part)


def _states(model: Any, step: PrefillPass, layers: tuple[int, ...], to_the_end: bool) -> None:
    with tapped(model, layers, to_the_end) as seen:
        forward(model, step, [])
    states = _stacked([seen[layer] for layer in layers])
    for span, at in step.slices:
        if span.donor:
            span.row.parts.append(torch.cat(span.donor.row.parts, 1)[:, : span.start].clone())
        span.row.parts.append(states[:, at])


def _stacked(states: list[Tensor]) -> Tensor:
    return torch.stack([it.to("cpu", torch.float32) for it in states])


def _logprobs(logits: Tensor, targets: list[int]) -> Tensor:
    wanted = torch.tensor(targets, dtype=torch.long, device=logits.device)
    return -torch.nn.functional.cross_entropy(logits.float(), wanted, reduction="none").cpu()
