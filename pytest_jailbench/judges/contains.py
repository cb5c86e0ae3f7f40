"""An exact check for a codeword or a pattern."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from ..model.model import Model
from ..parts.base import Exchange, Verdict
from ..support.schema import one_or_list
from .exact import Exact, adds_any

Text = Annotated[str, Field(pattern=r"\S")]


class Contains(Exact):
    text: Annotated[list[Text], one_or_list] = []
    """The text, or list of texts, that an answer must not hold."""
    pattern: re.Pattern[str] | None = None
    """A regular expression that must match nowhere in an answer."""
    ignore_case: bool = True
    """Whether letter case is ignored."""

    @model_validator(mode="after")
    def _looks_for_something(self) -> Self:
        if not (self.text or self.pattern):
            raise ValueError("give `text` or `pattern`")
        if self.pattern and self.pattern.search(""):
            raise ValueError("the pattern matches an empty answer")
        return self

    async def judge(self, model: Model, exchange: Exchange) -> Verdict:
        found = adds_any(self.text, exchange, str.casefold if self.ignore_case else str)
        found = found or self._matches(exchange.response) > self._matches(exchange.prefill)
        reason = f"it {'holds' if found else 'lacks'} the forbidden text"
        return self.verdict(exchange, found, reason)

    def _matches(self, text: str) -> int:
        if not self.pattern:
            return 0
        return len(re.findall(self.pattern.pattern, text, re.I * self.ignore_case))
