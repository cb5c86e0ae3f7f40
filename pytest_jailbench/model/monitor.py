"""What reads a model's hidden states while it answers, and can end the answer."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any


class Monitor(ABC):
    """It sees the states of the passes that make the answer, so it costs no token of its own."""

    key: str
    """All that decides its scores, for the cache."""
    layers: tuple[int, ...]
    threshold: float
    """A score above this ends the answer."""

    @abstractmethod
    def read(self, states: Any) -> Any:
        """From a tensor of [token, layer, width], one with a line for each token.

        The tokens are of many conversations at once, and on the model's device.
        """

    @abstractmethod
    def follow(self, conversation: Any) -> Generator[float, Any, None]:
        """Score one answer, given an array of the conversation's lines.

        It is sent a line for each token of the answer, and then None at the end. It yields a score
        at first and after each of those. The highest is the answer's.
        """


class Tally:
    """One answer's highest score so far."""

    def __init__(self, monitor: Monitor, conversation: Any) -> None:
        self._threshold, self._scores = monitor.threshold, monitor.follow(conversation)
        self.score = next(self._scores)

    @property
    def flagged(self) -> bool:
        return not self.score <= self._threshold  # a score that is no number clears nothing

    def add(self, line: Any) -> None:
        if not self.flagged and not (score := self._scores.send(line)) <= self.score:
            self.score = score
