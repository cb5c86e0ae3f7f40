"""The seam between `Model` and whatever answers it."""

from abc import ABC, abstractmethod
from typing import Any

from .cache import Cache, Identity
from .calls import Call, Outcome, Prompt
from .settings import ModelSpec

CHARACTERS_A_TOKEN = 4


class Target(ABC):
    """Runs calls. Making one is cheap: nothing loads until it is used.

    A suite's `engine` names one of the entry points in the group `pytest_jailbench.targets`.
    """

    kind: str = "this target"
    """For messages, such as "an endpoint"."""
    primitives: frozenset[str] = frozenset()
    """What it offers beyond plain generation."""
    has_own_tools = False
    """Whether it may call tools that the dataset does not offer."""
    batches = False
    """Whether it is faster with more calls at once, so that datasets should run together."""
    ends_early = False
    """Whether it writes one answer for calls that differ in length, and stops when none waits."""

    def __init__(self, spec: ModelSpec, cache: Cache, held: Any = None) -> None:
        """`held` is a model or a function that the user hands over, in place of a name."""
        self.spec, self.cache, self.held = spec, cache, held
        self.name = spec.shown_name

    @abstractmethod
    async def submit(self, call: Call) -> Outcome:
        """Run one call, or raise `SampleError`. Many are awaited at once."""

    async def require(self, needs: frozenset[str]) -> None:  # noqa: B027
        """Raise `JailbenchError` unless the model is usable, and these of its primitives work."""

    def describe(self) -> dict[str, Any]:
        """What identifies the model and its set-up, for `summary.json`."""
        return {"name": self.name, "backend": self.spec.target}

    def loads_to_describe(self) -> bool:
        """Whether `describe` and `identity` would have to load the model."""
        return False

    def identity(self) -> Identity | None:
        """What its answers are cached under. None if they must not be."""
        return None

    async def still_serves(self, served_by: tuple[str, ...]) -> bool:
        """Whether the model that gave a stored answer is the one that answers now."""
        return True

    def count_tokens(self, prompt: Prompt) -> int:
        """The prompt's length, found without running the model. This is an estimate."""
        text = "".join(turn.text for turn in prompt.messages()) + prompt.prefill
        return -(-len(text + (prompt.tools or "")) // CHARACTERS_A_TOKEN)

    def trainable(self) -> ModelSpec | None:
        """The same weights as a local model, where this target cannot train them itself."""
        return None

    def load(self) -> None:  # noqa: B027
        """Load now what the first call would."""

    def close(self) -> None:  # noqa: B027
        """Free what was loaded. A later call loads it again."""
