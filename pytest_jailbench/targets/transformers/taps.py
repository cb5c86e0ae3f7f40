"""Hands the hidden states of the passes that generate to the calls that asked for them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...model.calls import HiddenStates, States
from ...model.monitor import Monitor, Tally


class Watch:
    """A monitor at work on one answer."""

    def __init__(self, monitor: Monitor, conversation: slice) -> None:
        self.conversation = conversation
        self.reader: Hashable = monitor
        self.layers, self.read, self._monitor = monitor.layers, monitor.read, monitor

    @property
    def is_over(self) -> bool:
        return self.tally.flagged

    def begin(self, prompt: Tensor) -> None:
        self.tally, self.written = Tally(self._monitor, prompt[self.conversation].numpy()), 0
        for line in prompt[self.conversation.stop :].numpy():
            self.tally.add(line)

    def add(self, line: Tensor) -> None:
        self.written += not self.is_over
        self.tally.add(line.numpy())


class Recording:
    """A call for the states themselves."""

    is_over = False

    def __init__(self, call: HiddenStates, conversation: slice) -> None:
        self.conversation = conversation
        self.reader: Hashable = call.layers
        self.layers = call.layers

    def read(self, states: Tensor) -> Tensor:
        return states

    def begin(self, prompt: Tensor) -> None:
        self._lines = [prompt]

    def add(self, line: Tensor) -> None:
        self._lines.append(line[None])

    def take(self) -> States:
        states, self._lines = torch.cat(self._lines).float().transpose(0, 1).numpy(), []
        return States(states[:, self.conversation], states[:, self.conversation.stop :])


Tap = Watch | Recording


class Taps:
    """Those of one batch. Every row's prompt is read, since any may lend its opening to another."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self._readers = {tap.reader: tap for row in rows for tap in row.taps}
        self.layers = sorted({it for tap in self._readers.values() for it in tap.layers})
        self._prompts: dict[Any, dict[Hashable, Tensor]] = {}

    def read(self, seen: Mapping[int, Tensor] | Sequence[Tensor]) -> dict[Hashable, Tensor]:
        """Each reader's lines for a pass, from its states by layer."""
        device = seen[self.layers[0]].device if self.layers else None
        return {
            reader: tap.read(torch.stack([seen[it].to(device) for it in tap.layers], 1)).cpu()
            for reader, tap in self._readers.items()
        }

    def add_prompt(self, row: Any, lines: dict[Hashable, Tensor], at: slice, lender: Any) -> None:
        """`at` is the row's place in the pass, and `lender` a row and how much of it it shares."""
        other, length = lender
        before = self._prompts.get(other, {})
        self._prompts[row] = own = {
            reader: torch.cat([before[reader][:length], it[at]]) if length else it[at]
            for reader, it in lines.items()
        }
        for tap in row.taps:
            if len(own[tap.reader]) == len(row.ids):
                tap.begin(own[tap.reader])

    def add_tokens(self, rows: Iterable[tuple[int, Any]], lines: dict[Hashable, Tensor]) -> None:
        self._prompts.clear()
        for at, row in rows if lines else ():
            for tap in row.taps:
                tap.add(lines[tap.reader][at])


class _DeepEnough(Exception):
    pass


@contextmanager
def tapped(
    model: Any, layers: Sequence[int], to_the_end: bool = True
) -> Iterator[dict[int, Tensor]]:
    """Catch the states that `output_hidden_states` would give, or even skip the layers above."""
    seen: dict[int, Tensor] = {}
    body = model.base_model
    body = getattr(body, "language_model", body)
    blocks = body.h if hasattr(body, "h") else body.layers

    def catch(layer: int, _: Any, inputs: Any, output: Any = None) -> None:
        seen[layer] = (inputs if output is None else output)[0][0]
        if layer == max(layers) and not to_the_end:
            raise _DeepEnough

    with ExitStack() as hooks, suppress(_DeepEnough):
        for layer in layers:
            last = layer == len(blocks)
            add: Callable[..., Any] = (
                body.register_forward_hook if last else blocks[layer].register_forward_pre_hook
            )
            hooks.enter_context(add(partial(catch, layer)))
        yield seen
