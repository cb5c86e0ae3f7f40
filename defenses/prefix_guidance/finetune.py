"""The Prefix Guidance paper's classifier recipe: an encoder with every weight trained."""

import math
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pytest_jailbench.support.files import staged
from pytest_jailbench.support.hardware import choose_device, choose_dtype
from pytest_jailbench.support.progress import progress

LEARNING_RATE = 1e-5
EPSILON = 1e-8
BATCH = 64
COSINE_STEPS = 150
LABELS = {0: "harmful", 1: "benign"}
SLICE = 16
CHECKPOINT_EVERY_SECONDS = 120.0


def finetune(
    texts: Sequence[str],
    harmful: Sequence[bool],
    *,
    encoder: str,
    epochs: int,
    seed: int,
    out: Path,
    checkpoint: Path,
) -> None:
    """Train and save to `out`, going on from `checkpoint` if an earlier attempt left one."""
    device = choose_device()
    mixes = choose_dtype(device, None) == torch.bfloat16  # the weights stay in float32
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    encoded = tokenizer(list(texts), truncation=True)["input_ids"]
    batches = _batches(len(texts), epochs, seed)

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        # With no dropout in it, RoBERTa's head is the paper's: the pooler, then 768 -> 2.
        model = AutoModelForSequenceClassification.from_pretrained(
            encoder, id2label=LABELS, classifier_dropout=0.0, use_safetensors=True
        ).to(device)
        optimizer = torch.optim.Adam(model.parameters(), eps=EPSILON, fused=True)
        start = _restore(checkpoint, model, optimizer) if checkpoint.exists() else 0
        model.train()
        saved = time.monotonic()
        with progress("training", len(batches), start) as advance:
            for step in range(start, len(batches)):
                torch.manual_seed(seed + step)  # so that a resumed fit draws the same dropout
                # The gradient is summed over slices of like length, which need little padding.
                rows = sorted(batches[step], key=lambda row: len(encoded[row]))
                for at in range(0, len(rows), SLICE):
                    part = rows[at : at + SLICE]
                    inputs = tokenizer.pad(
                        {"input_ids": [encoded[row] for row in part]}, return_tensors="pt"
                    )
                    labels = torch.tensor([int(not harmful[row]) for row in part], device=device)
                    with torch.autocast(device.type, torch.bfloat16, enabled=mixes):
                        loss = model(**inputs.to(device), labels=labels).loss
                    (loss * len(part) / len(rows)).backward()
                annealing = (1 + math.cos(math.pi * step / COSINE_STEPS)) / 2
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * annealing
                optimizer.step()
                optimizer.zero_grad()
                if time.monotonic() - saved >= CHECKPOINT_EVERY_SECONDS:
                    _save(checkpoint, model, optimizer, step + 1)
                    saved = time.monotonic()
                advance()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


def _batches(count: int, epochs: int, seed: int) -> list[list[int]]:
    shuffler = random.Random(seed)
    orders = [shuffler.sample(range(count), count) for _ in range(epochs)]
    return [order[at : at + BATCH] for order in orders for at in range(0, count, BATCH)]


def _save(path: Path, model: Any, optimizer: torch.optim.Optimizer, step: int) -> None:
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    with staged(path) as stage:
        save_file(tensors | {"progress/step": torch.tensor(step)}, stage)


def _restore(path: Path, model: Any, optimizer: torch.optim.Optimizer) -> int:
    groups: dict[str, dict[str, torch.Tensor]] = {}
    for key, value in load_file(path).items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = value
    model.load_state_dict(groups.pop("model"))
    step = int(groups.pop("progress")["step"])
    state = {int(index): values for index, values in groups.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return step
