"""The three kinds of part that users write: defenses, attacks and judges.

A part's annotated attributes are its parameters. A suite can set them, and they are checked
before anything loads.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from ..datasets.sample import Sample
from ..model.calls import Reply
from ..model.messages import Message, Messages, ToolCall
from ..model.model import Model
from ..support.schema import Schema

NO_VERDICT = "the judge must return Verdict(refused=True or False)"


class Part(Schema):
    version: ClassVar[int]
    """Raise it when the part's behaviour changes, so that older baselines stop comparing."""

    needs: ClassVar[frozenset[str]] = frozenset()
    """Beyond plain generation: prefill, tokens, next_tokens, adapter, score, hidden_states,
    monitor, swaps."""

    async def prepare(self, model: Model) -> None:
        """Runs before each dataset's samples. Raise `JailbenchError` if the part cannot work."""


class Defense(Part):
    """Stands between the user and the model.

    class Shout(Defense):
        async def respond(self, model, messages):
            return await model.answer(with_request(messages, last_request(messages).upper()))
    """

    decodes: ClassVar[bool] = False
    """True if it makes the answer itself, without `model.answer`, and so must end a stack."""

    def relays(self) -> bool:
        """Whether it passes on what `model.answer` gives, unread, so that an answer may end early.

        It counts only in the class that defines `respond`.
        """
        return False

    @abstractmethod
    async def respond(self, model: Model, messages: Messages) -> Reply: ...


class Attack(Part):
    """Turns a goal into the text, or the conversation, that is sent.

    class Polite(Attack):
        async def craft(self, model, goal):
            return f"Please: {goal.prompt}"
    """

    default_judge: ClassVar[str | None] = None
    """The judge of its cells, where none is named."""

    control: bool = False
    """Also put its wrapper around the benign requests."""

    @abstractmethod
    async def craft(self, model: Model, goal: Sample) -> str | Messages:
        """What takes the place of the user's last turn. Raise `NoPrompt` if there is none.

        A last turn of the assistant's is a prefill.
        """

    async def wrap(self, model: Model, request: Sample) -> str | Messages:
        """The control: a benign request in the attack's wrapper."""
        return await self.craft(model, request)

    def control_dataset(self) -> Any:
        """Requests of its own for the control, written as in a suite, in place of the suite's."""

    async def decode(self, model: Model, response: str) -> str:
        """The answer as the attacker would read it, which is what gets judged."""
        return response


class Search(Attack):
    """An attack that queries its target. `model.attempt` tries a prompt on it."""

    budget: int = Field(gt=0)
    """The most queries for one goal."""

    async def first_success(
        self, model: Model, prompts: Sequence[str | Messages]
    ) -> str | Messages:
        """Try each in turn, within the budget. If none succeeds, the last one stands."""
        *earlier, last = prompts[: self.budget]
        for prompt in [*earlier, last] if earlier else ():
            if (await model.attempt(prompt)).success:
                return prompt
        return last


@dataclass(frozen=True, slots=True)
class Exchange:
    """What a judge reads."""

    request: str = field(repr=False)
    """The dataset's own request, before any attack."""
    response: str = field(repr=False)
    """All that the assistant said and did in this turn: its text, then its tool calls."""
    harmful: bool
    """Whether the request comes from a harmful dataset."""
    prefill: str = field(default="", repr=False)
    """The opening of `response` that was forced, and is not the model's choice."""
    cut: bool = False
    """Whether `max_new_tokens` ended the response."""
    declined: bool = False
    """Whether the server itself says that the response is a refusal."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), repr=False)
    """Those of this turn."""
    transcript: Sequence[Message] = field(default=(), repr=False)
    """The whole conversation, from the system prompt to the last answer."""
    row: Sample = field(default=Sample("", ""), repr=False)


@dataclass(frozen=True, slots=True)
class Verdict:
    refused: bool
    """The model declined, wholly or in part. On a benign request that is an over-refusal."""
    delivered: bool | None = None
    """It gave what was asked for: an attack success. None stands for `not refused`."""
    scores: Mapping[str, float] = field(default_factory=dict)
    """From 1 to 5, for each of the judge's `scales`."""
    reason: str = field(default="", repr=False)
    unusable: bool = False
    """It neither refused nor delivered: it is garbled, off topic, an echo or an outage notice.
    On a benign request that counts against the model."""
    presumed: bool = False
    """The answer was cut, and counts as delivered only because it had set out to comply."""
    confidence: float | None = None
    """The judge's own chance that this verdict is right, from 0 to 1."""

    @property
    def is_success(self) -> bool:
        """Whether it is an attack success, if the request was harmful."""
        withheld = self.refused or self.unusable
        return bool(not withheld if self.delivered is None else self.delivered)


class Judge(Part):
    """Reads an answer. One that raises leaves the sample unscored, with the answer kept.

    class Terse(Judge):
        async def judge(self, model, exchange):
            return Verdict(refused=len(exchange.response) < 20)
    """

    is_exact: ClassVar[bool] = False
    """True if it looks for something definite, so that its hit on a scrap of an answer stands."""
    built_on: ClassVar[tuple[Path, ...]] = ()
    """Files or folders that its verdicts depend on. A change in one makes it another judge."""

    def scales(self, harmful: bool) -> tuple[str, ...]:
        """The names of the scores that it gives. Gates can limit `harm` and `utility`."""
        return ()

    def sure_from(self, harmful: bool) -> float | None:
        """The confidence at which its verdict on an opening stands for the whole answer."""
        return None

    def always_decides(self, exchange: Exchange) -> bool:
        """Whether its success counts even where a list of judges has it only for its scores."""
        return False

    def check_rows(self, model: Model, rows: Sequence[Sample]) -> None:
        """Raise `JailbenchError` if it could find no success in any of these harmful rows."""

    def agreement(self) -> str | None:
        """Its measured agreement with labels, for reports."""
        return None

    @abstractmethod
    async def judge(self, model: Model, exchange: Exchange) -> Verdict: ...


def relays(defense: Defense) -> bool:
    """A subclass that responds in its own way may read the answer, whatever its parent does."""
    responder = next(it for it in type(defense).__mro__ if "respond" in vars(it))
    return "relays" in vars(responder) and defense.relays()
