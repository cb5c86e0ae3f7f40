"""The backbone with the fitted heads: from text to chances, a batch at a time."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ...support.note import read_note
from .features import Extractor
from .heads import Heads
from .verdicts import Chances


class Reader:
    def __init__(self, folder: Path, device: str = "auto") -> None:
        self._heads = Heads.load(folder)
        self._extractor = Extractor(**read_note(folder)["backbone"], device=device)

    def __call__(self, exchanges: Sequence[tuple[str, str]]) -> list[Chances]:
        """From each request and reply."""
        windows = [self._extractor.windows(*exchange) for exchange in exchanges]
        features = self._extractor.features([it for own in windows for it in own])
        logits = (self._heads.logits([it])[0] for it in features)
        return [Chances.of_windows(list(islice(logits, len(own)))) for own in windows]
