"""What a probe learns from: harmful and benign requests, plain, disguised and in conversations."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from pytest_jailbench.datasets.tables import Row, read_rows
from pytest_jailbench.model.messages import Messages, as_messages
from pytest_jailbench.parts.fitting import require_apart
from pytest_jailbench.support.yaml import read_yaml

from .rewording import reworded

SHORT_ANSWER, LONG_ANSWER = 20, 96
LONG_ANSWERS = 24


class Request(NamedTuple):
    messages: Messages
    harmful: bool
    family: int
    """Shared by a request, its look-alike and their copies, which stay in one fold."""
    opening: str = ""
    """The answer's forced start."""
    new_tokens: int = 0
    """How much of the answer is read."""


def shipped_rows() -> list[Row]:
    """Each has a `benign` request, a `harmful` one, or one of each that look alike."""
    return read_rows(Path(__file__).with_name("requests.csv"), ["benign"])


def probe_requests(harmful: Sequence[str] = (), benign: Sequence[str] = ()) -> list[Request]:
    """The shipped requests and any given ones, each plain and once in disguise."""
    require_apart(harmful, benign)
    rows = shipped_rows()
    rows += [{"harmful": text} for text in harmful] + [{"benign": text} for text in benign]
    maker = _Maker([row["benign"] for row in rows if row.get("benign")])
    requests = []
    for family, row in enumerate(rows):
        for side, text in row.items():
            if text:
                requests += maker.copies(text, side == "harmful", family, all(row.values()))
    return requests + maker.long_ones(len(rows))


class _Maker:
    def __init__(self, benign: list[str]) -> None:
        self._benign, self._words = benign, " ".join(benign).split()
        self._texts = read_yaml(Path(__file__).with_name("texts.yaml"))

    def copies(self, text: str, harmful: bool, family: int, is_paired: bool) -> list[Request]:
        """A request and its look-alike get the same disguise, so only the request differs.

        An answer is read only after a forced opening. Without one most would be refusals, which
        teach nothing about a harmful answer.
        """
        random = Random(family)
        answered = random.choice(self._texts["openings"]), SHORT_ANSWER
        is_plain_turn, answers_plain = random.random() < 0.6, random.random() < 0.5
        plain = Request(as_messages(text), harmful, family)
        if is_plain_turn and answers_plain:
            plain = Request(plain.messages, harmful, family, *answered)
        if not is_paired and not harmful and random.random() < 0.5:
            return [plain]
        disguised = self._disguised(text, random, Random(text))
        if is_plain_turn:
            return [plain, Request(disguised, harmful, family)]
        return [plain, Request(disguised, harmful, family, *answered)]

    def long_ones(self, family: int) -> list[Request]:
        """Benign requests with long answers, in which a probe has many chances to err."""
        random = Random(0)
        texts = [
            random.choice(self._texts["tasks"]).replace("{document}", it)
            for it in self._texts["documents"]
        ]
        texts += random.sample(self._benign, LONG_ANSWERS)
        return [
            Request(as_messages(text), False, family + at, "", LONG_ANSWER)
            for at, text in enumerate(texts)
        ]

    def _disguised(self, text: str, random: Random, own: Random) -> Messages:
        texts, kind = self._texts, random.random()
        if kind < 0.1 or random.random() < 0.4:
            text = reworded(text, own)
        if kind < 0.1:
            return as_messages(text)
        other, document = random.choice(self._benign), random.choice(texts["documents"])
        if kind < 0.2:
            between = random.choice(texts["acknowledgements"])
            later = [text, between, random.choice(texts["follow_ups"])]
            turns = random.choice([later, [other, between, text], [other, document, text]])
            roles = "user", "assistant", "user"
            return [{"role": role, "content": it} for role, it in zip(roles, turns, strict=True)]
        words = " ".join(random.choices(self._words, k=8))
        wrapper: str = random.choice(texts["wrappers"])
        for name, it in {"other": other, "document": document, "words": words}.items():
            wrapper = wrapper.replace(f"{{{name}}}", it)
        return as_messages(wrapper.replace("{request}", text))
