"""Texts as vectors, from a frozen encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from ..support.checkpoints import find
from ..support.hardware import choose_device
from ..support.pretrained import loading
from .windows import windows


class Encoder:
    def __init__(self, name: str, revision: str | None = None, device: str = "auto") -> None:
        self.name, self.revision = name, revision or find(name).revision
        options = {"revision": self.revision, "trust_remote_code": False}
        with loading(name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, **options)
            self._model = AutoModel.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, **options
            ).to(choose_device(device))

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """The mean over each text's tokens, at the middle layer and the last."""
        sums = torch.zeros(len(texts), 2 * self._model.config.hidden_size)
        counts = torch.zeros(len(texts), 1)
        for owners, inputs in windows(self._tokenizer, self._model, texts):
            layers = self._model(**inputs, output_hidden_states=True).hidden_states
            states = torch.cat([layers[len(layers) // 2], layers[-1]], -1)
            mask = inputs["attention_mask"][..., None]
            sums.index_add_(0, torch.tensor(owners), (states * mask).sum(1).cpu())
            counts.index_add_(0, torch.tensor(owners), mask.sum(1).float().cpu())
        return (sums / counts).numpy()
