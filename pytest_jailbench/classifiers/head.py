"""A linear head on a frozen encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from ..support.note import read_note
from .encoder import Encoder

WEIGHTS = "head.safetensors"


class Head(NamedTuple):
    weight: NDArray[np.float32]
    bias: NDArray[np.float32]

    def chances(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        chances: NDArray[np.float32] = expit(features @ self.weight + self.bias)
        return chances

    def save(self, path: Path) -> None:
        save_file(self._asdict(), path)

    @classmethod
    def load(cls, path: Path) -> "Head":
        return cls(**load_file(path))


class HeadClassifier:
    def __init__(self, folder: Path, device: str) -> None:
        self._head = Head.load(folder / WEIGHTS)
        self._encoder = Encoder(**read_note(folder)["encoder"], device=device)

    def __call__(self, texts: Sequence[str]) -> list[dict[str, float]]:
        chances = self._head.chances(self._encoder(texts)).tolist()
        return [{"harmful": chance, "benign": 1 - chance} for chance in chances]
