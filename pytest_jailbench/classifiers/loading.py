"""Opens a classifier of either kind."""

from collections.abc import Callable, Sequence
from pathlib import Path

Classify = Callable[[Sequence[str]], list[dict[str, float]]]


def load_classifier(name: str, device: str = "auto") -> Classify:
    from .head import WEIGHTS, HeadClassifier
    from .sequence import SequenceClassifier

    if Path(name, WEIGHTS).exists():
        return HeadClassifier(Path(name), device)
    return SequenceClassifier(name, device)
