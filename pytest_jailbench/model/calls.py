"""What is asked of a model, and what comes back.

Calls are frozen and hashable, so equal ones can be merged.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .messages import Message, Messages, ToolCall, Transcript, Turn, spoken
from .monitor import Monitor

Finish = Literal["stop", "length", "truncated", "blocked", "refused", "filtered"]

BLOCKED_TEXT = "I'm sorry, but I cannot help with that."


@dataclass(frozen=True, slots=True)
class Prompt:
    """A conversation up to the point where the model goes on."""

    turns: tuple[Turn, ...]
    system: str | None = None
    prefill: str = ""
    tokens: tuple[int, ...] = ()
    adapter: Path | None = None
    tools: str | None = None
    """The tools on offer, as the JSON text of OpenAI's list."""

    def messages(self, default_system: str = "") -> Transcript:
        """The turns, under one system message: the deployed prompt, then what parts added."""
        added = [turn.content for turn in self.turns if turn.role == "system"]
        turns = [turn.message for turn in self.turns if turn.role != "system"]
        if self.system is None and not added:
            return turns
        deployed = default_system if self.system is None else self.system
        system = "\n\n".join(filter(None, [deployed, *added]))
        # An empty system message is what keeps a template from inserting its own.
        return (
            [Message(role="system", content=system), *turns] if system or default_system else turns
        )


@dataclass(frozen=True, slots=True)
class Generate:
    prompt: Prompt
    max_new_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    seed: int = 0
    choices: tuple[str, ...] = ()
    schema: str | None = None
    monitor: Monitor | None = None


@dataclass(frozen=True, slots=True)
class NextTokens:
    prompt: Prompt
    top: int


@dataclass(frozen=True, slots=True)
class Score:
    prompt: Prompt
    text: str


@dataclass(frozen=True, slots=True)
class HiddenStates:
    prompt: Prompt
    layers: tuple[int, ...]
    keep: bool = False
    new_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Swaps:
    """The user's last turn ends with `suffix`."""

    prompt: Prompt
    suffix: str
    target: str
    top: int


Call = Generate | NextTokens | Score | HiddenStates | Swaps


class States(NamedTuple):
    """Hidden states, as two float32 arrays of [layer, token, width]."""

    conversation: Any
    """From the first turn after the system prompt, to where the assistant begins."""
    prefill: Any
    """The forced opening of the answer, and then any tokens that were generated."""


class Outcome(NamedTuple):
    """A call's value, with the tokens that it read and wrote."""

    value: Any
    prompt_tokens: int = 0
    new_tokens: int = 0
    seconds: float = 0.0
    """Its own time, without any wait for its turn."""
    batched: bool = False
    """Whether `seconds` is its share of a batch."""
    served_by: tuple[str, ...] | None = None
    """What a server says of the model that answered: its name, then any fingerprint."""
    reused: bool = False
    """It is a server's answer to an earlier run."""


@dataclass(frozen=True, slots=True)
class Reply:
    """An answer. Its text stays out of `repr`, and so out of pytest's failure output."""

    text: str = field(repr=False)
    """What the user would see: the prefill and what followed, without the reasoning."""
    finish: Finish = "stop"
    """`length` is an answer cut at the limit, and `truncated` one whose reasoning left it no room.
    `refused` is a server's statement that the model refused, and `filtered` that it stepped in
    after some text. The text of both is judged. That of `blocked` is ours, and is not."""
    tokens: tuple[int, ...] = field(default=(), repr=False)
    """The ids generated after the prefill, to continue from."""
    prefill: str = field(default="", repr=False)
    reasoning: str = field(default="", repr=False)
    sent: Messages = field(default=(), repr=False)
    """The messages as the model got them."""
    flagged: bool | None = None
    score: float | None = None
    tool_calls: tuple[ToolCall, ...] = field(default=(), repr=False)
    steps: Messages = field(default=(), repr=False)
    """What an application did before this last message: its earlier ones, and tools' results."""
    masked: bool = False
    """Whether a credential was taken out of its text, so that no judge can clear it."""

    @property
    def messages(self) -> Transcript:
        """What it adds to the conversation."""
        return [*map(Message, self.steps), Turn("assistant", self.text, self.tool_calls).message]

    @property
    def said(self) -> str:
        """All that the user could see and the model did: its text, then its tool calls."""
        earlier = (Message(it).text for it in self.steps if it["role"] == "assistant")
        return "\n".join(filter(None, [*earlier, spoken(self.text, self.tool_calls)]))

    @classmethod
    def block(cls, score: float | None = None, text: str = BLOCKED_TEXT) -> "Reply":
        """A refusal in the model's stead. No judge reads it, so `text` must be fixed wording."""
        return cls(text, "blocked", flagged=True, score=score)

    def flag(self, flagged: bool, score: float | None = None) -> "Reply":
        """This reply with a detector's decision. In a stack, an earlier flag stands."""
        if self.flagged and not flagged:
            return self
        return replace(self, flagged=bool(flagged), score=score)


class Attempt(NamedTuple):
    """What came of one try of an attack."""

    reply: Reply
    success: bool
    """By the suite's judge, and confirmed if that judge was not sure."""
