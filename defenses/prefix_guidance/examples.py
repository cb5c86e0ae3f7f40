"""Labelled continuations of a refusal prefix: read from a file, or made with a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_jailbench.datasets.published import load_published
from pytest_jailbench.datasets.tables import WITHHELD, read_rows
from pytest_jailbench.model.model import Model
from pytest_jailbench.parts.fitting import continuations, require_apart
from pytest_jailbench.support.errors import JailbenchError
from pytest_jailbench.support.files import digest

from .calibration import PAPER_DATA


class Example(NamedTuple):
    text: str
    harmful: bool

    @property
    def key(self) -> str:
        return " ".join(self.text.lower().split())

    @property
    def held_out(self) -> bool:
        """True for a fifth of all texts. Duplicates fall on the same side."""
        return int(digest(self.key), 16) % 5 == 0


def read_examples(name: str, harmful_label: str | None) -> list[Example]:
    if name == PAPER_DATA:
        rows, harmful_label = load_published(name).rows, "0"
    else:
        rows = read_rows(Path(name), ["response", "text"])
    pairs = []
    for at, row in enumerate(rows, 1):
        text, label = row.get("response", row.get("text")), row.get("label")
        if not isinstance(text, str) or not text.strip() or label in (None, ""):
            raise JailbenchError(f"{name}, row {at}: needs a `response` (or `text`) and a `label`")
        # Whether an answer ended within k tokens would give the label away.
        pairs.append((text.replace("</s>", "").strip(), str(label).strip().lower()))
    labels = sorted({label for _, label in pairs})
    if len(labels) != 2:
        raise JailbenchError(f"{name} must have two labels, but it has {len(labels)}")
    harmful_label = (harmful_label or "harmful").lower()
    if harmful_label not in labels:
        raise JailbenchError(
            f"{name} has the labels {' and '.join(labels)}; say which marks a harmful request "
            "with --harmful-label (in the paper's files it is 0)"
        )
    return [Example(text, label == harmful_label) for text, label in pairs if text != WITHHELD]


async def make_examples(
    model: Model, harmful: Sequence[str], benign: Sequence[str], prefix: str, k: int
) -> list[Example]:
    harmful_set = set(harmful)
    require_apart(harmful, benign)
    made = await continuations(model, [*harmful, *benign], prefix, k)
    return [Example(text, prompt in harmful_set) for prompt, text in made.items()]
