"""Prefix Guidance with no extra tokens: read the hidden states of the request and of the answer."""

from pathlib import Path

from pydantic import Field

from pytest_jailbench import Defense, Messages, Model, Reply

from .monitor import ProbeMonitor
from .probe import MOST_FALSE_FLAGS, Probe
from .training import default_probe
from .version_1 import one_layer_score


class PrefixProbe(Defense):
    needs = frozenset({"hidden_states", "monitor", "prefill"})

    probe: Path | None = None
    """A folder from `jailbench fit prefix-probe`. By default a shipped one, or else a new fit."""
    false_flags: float | None = Field(None, gt=0, le=MOST_FALSE_FLAGS)
    """The share of its benign validation requests that it may flag. By default the fit's own."""

    _probe: Probe
    _threshold: float
    _monitor: ProbeMonitor | None

    async def prepare(self, model: Model) -> None:
        self._probe = Probe(self.probe) if self.probe else await default_probe(model)
        self._probe.check(model)
        self._threshold = self._probe.threshold(self.false_flags)
        reads_answers = self._probe.note["version"] > 1
        self._monitor = ProbeMonitor(self._probe, self._threshold) if reads_answers else None

    async def respond(self, model: Model, messages: Messages) -> Reply:
        if self._monitor:
            return await model.watch(messages, self._monitor)
        score = await one_layer_score(self._probe, model, messages)
        if score <= self._threshold:
            return (await model.answer(messages)).flag(False, score)
        return Reply.block(score)
