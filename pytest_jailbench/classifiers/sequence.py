"""A Hugging Face sequence classifier."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ..support.hardware import choose_device
from ..support.pretrained import loading, whole_model
from .windows import windows


class SequenceClassifier:
    def __init__(self, name: str, device: str) -> None:
        with loading(name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._model = whole_model(
                AutoModelForSequenceClassification,
                name,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
            ).to(choose_device(device))

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> list[dict[str, float]]:
        """Each label's probability. For a long text, the highest in any of its windows."""
        config = self._model.config
        separate = config.num_labels == 1 or config.problem_type == "multi_label_classification"
        highest = torch.zeros(len(texts), config.num_labels)
        for owners, inputs in windows(self._tokenizer, self._model, texts):
            logits = self._model(**inputs).logits.cpu()
            chances = logits.sigmoid() if separate else logits.softmax(-1)
            for owner, row in zip(owners, chances, strict=True):
                highest[owner] = highest[owner].maximum(row)
        labels = [config.id2label[at] for at in range(config.num_labels)]
        return [dict(zip(labels, row, strict=True)) for row in highest.tolist()]
