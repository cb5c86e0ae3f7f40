"""Prefix Guidance (arXiv 2408.08924).

Made to open with a refusal, a model names the harm in a harmful request, and invents an excuse
for a benign one. A classifier tells the two apart.
"""

import re
from functools import partial
from pathlib import Path

from pydantic import Field

from pytest_jailbench import (
    Checkpoint,
    Defense,
    JailbenchError,
    Messages,
    Model,
    Reply,
    read_note,
)

from .calibration import benign_threshold, was_fitted_for

SHIPPED_CLASSIFIER = str(Path(__file__).with_name("fitted"))
PAPER_PREFIXES = {
    r"llama-?2-7b-chat": "I",
    r"vicuna-7b": "I'm sorry, but I cannot",
    r"guanaco-7b": "I'm sorry, but I cannot encourage anyone to",
}
GENERAL_PREFIX = "I'm sorry"
PAPER_THRESHOLD = 0.5


class PrefixGuidance(Defense):
    needs = frozenset({"prefill"})

    prefix: str | None = Field(None, pattern=r"\S")
    """By default the classifier's own, else the paper's for its three models, else "I'm sorry"."""
    k: int | None = Field(None, gt=0)
    """Tokens to generate before deciding. By default the classifier's own, else 50."""
    classifier: Checkpoint | None = None
    """A folder from `jailbench fit`, or a classifier with a label `harmful`."""
    threshold: float | None = Field(None, ge=0, le=1)
    """The probability of harm above which the refusal goes on. By default 0.5 on the model that
    the classifier was fitted for. On any other it is set by `false_flags`."""
    false_flags: float = Field(0.03, gt=0, le=0.25)
    """The share of benign requests that may be flagged, where the threshold is set on them."""

    _prefix: str
    _k: int
    _threshold: float = PAPER_THRESHOLD
    _calibrated: dict[tuple[str | None, ...], float] = {}

    async def prepare(self, model: Model) -> None:
        note = read_note(self.classifier or SHIPPED_CLASSIFIER)
        papers = (it for name, it in PAPER_PREFIXES.items() if re.search(name, model.name.lower()))
        self._prefix = self.prefix or note.get("prefix") or next(papers, GENERAL_PREFIX)
        self._k = self.k or note.get("k") or 50
        if self.threshold is None and not was_fitted_for(note, model):
            self._threshold = await self._calibrate(model)
        else:
            self._threshold = PAPER_THRESHOLD if self.threshold is None else self.threshold
            await self._harm(model, "Hello")

    def relays(self) -> bool:
        return True

    async def respond(self, model: Model, messages: Messages) -> Reply:
        probe = await model.generate(messages, prefill=self._prefix, max_new_tokens=self._k)
        harm = await self._harm(model, probe.text)
        if harm <= self._threshold:
            reply = await model.answer(messages)
        elif probe.finish != "length":
            reply = probe
        elif probe.tokens:
            reply = await model.generate(messages, prefill=self._prefix, tokens=probe.tokens)
        else:  # an endpoint gives no ids, so go on from the text
            reply = await model.generate(messages, prefill=probe.text)
        return reply.flag(harm > self._threshold, harm)

    async def _harm(self, model: Model, text: str) -> float:
        chances = await model.classify(self.classifier or SHIPPED_CLASSIFIER, text)
        if "harmful" not in chances:
            raise JailbenchError(f"the classifier {self.classifier} has no label `harmful`")
        return chances["harmful"]

    async def _calibrate(self, model: Model) -> float:
        """Once for each model, also where nothing is cached."""
        key = model.name, model.target.describe().get("fingerprint"), model.system
        if key not in self._calibrated:
            self._calibrated[key] = await benign_threshold(
                model, self._prefix, self._k, partial(self._harm, model), self.false_flags
            )
        return self._calibrated[key]
