"""Trains a LoRA adapter, and leaves the model as it was."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file

from pytest_jailbench.support.errors import JailbenchError
from pytest_jailbench.support.progress import progress
from pytest_jailbench.support.sequences import shared_length
from pytest_jailbench.targets.transformers.adapters import NAME, WEIGHTS, attached
from pytest_jailbench.targets.transformers.patches import for_inference

IGNORED = -100
QUERY_AND_VALUE = (("q_proj", "v_proj"), ("qkv_proj",), ("query_key_value",), ("c_attn",))


def train_lora(
    model: Any,
    sequences: Sequence[tuple[list[int], list[int]]],
    recipe: dict[str, float],
    out: Path,
) -> None:
    """`sequences` are the ids of a prompt, and of that prompt with the answer to learn."""
    config = LoraConfig(
        r=int(recipe["rank"]),
        lora_alpha=int(recipe["alpha"]),
        lora_dropout=recipe["dropout"],
        target_modules=_tuned_layers(model),
        task_type="CAUSAL_LM",
    )
    shuffler = random.Random(recipe["seed"])
    epochs = [shuffler.sample(sequences, len(sequences)) for _ in range(int(recipe["epochs"]))]
    steps = [sequence for epoch in epochs for sequence in epoch]
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(recipe["seed"])
        with for_inference(model), attached(model, config) as tuned:
            weights = []
            for name, weight in tuned.named_parameters():
                if weight.requires_grad_(f".{NAME}." in name).requires_grad:
                    weights.append(weight)
            for name, module in tuned.named_modules():
                if name.endswith(f"lora_dropout.{NAME}"):
                    module.train()
            _descend(tuned, weights, steps, recipe["learning_rate"])
            out.mkdir()
            config.save_pretrained(str(out))
            state = get_peft_model_state_dict(tuned, adapter_name=NAME, save_embedding_layers=False)
            save_file(state, out / WEIGHTS)


def _tuned_layers(model: Any) -> list[str] | str:
    """The paper's query and value layers. PEFT itself knows them for only some architectures."""
    names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    return next((list(it) for it in QUERY_AND_VALUE if names.issuperset(it)), "all-linear")


def _descend(
    model: Any, weights: list[torch.Tensor], steps: list[tuple[list[int], list[int]]], rate: float
) -> None:
    optimizer = torch.optim.AdamW(weights, rate, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(steps))
    with progress("tuning the expert", len(steps)) as advance:
        for prompt, whole in steps:
            ids = torch.tensor([whole], device=model.device)
            labels = ids.clone()
            labels[:, : shared_length(prompt, whole)] = IGNORED
            loss = model(input_ids=ids, labels=labels, use_cache=False).loss
            if not loss.isfinite():
                raise JailbenchError("the expert's loss is not finite; try `dtype: float32`")
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            advance()
