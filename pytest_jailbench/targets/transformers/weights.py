"""Loads a checkpoint onto the best device."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import xxhash
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)
from transformers.quantizers import AutoQuantizationConfig
from transformers.utils import cached_file

from ...model.settings import ModelSpec
from ...support.checkpoints import Location
from ...support.errors import JailbenchError
from ...support.files import read_text
from ...support.hardware import choose_device, choose_dtype, release_memory
from ...support.pretrained import loading, whole_model
from ...support.progress import say

SUMMED_BYTES = 1 << 13


def load_tokenizer(spec: ModelSpec, sources: list[Location]) -> Any:
    # An adapter's folder often has no tokenizer; if it has one, it was tuned with it.
    own = (sources[-1].folder / "tokenizer_config.json").exists()
    source = sources[-1] if own else sources[0]
    with loading(source.name):
        tokenizer = AutoTokenizer.from_pretrained(
            source.name, revision=source.revision, trust_remote_code=spec.trust_remote_code
        )
        # A model that takes images may keep its template with the processor.
        if not tokenizer.chat_template and (
            file := cached_file(
                source.name,
                "chat_template.json",
                revision=source.revision,
                _raise_exceptions_for_missing_entries=False,
            )
        ):
            tokenizer.chat_template = json.loads(read_text(Path(file))).get("chat_template")
    return tokenizer


def load_weights(spec: ModelSpec, sources: list[Location]) -> Any:
    base, *adapters = sources
    device = choose_device(spec.device)
    options: dict[str, Any] = {
        "revision": base.revision,
        "trust_remote_code": spec.trust_remote_code,
    }
    with loading(base.name):
        config = AutoConfig.from_pretrained(base.name, **options)
        options["dtype"] = (
            choose_dtype(device, config.dtype) if spec.dtype == "auto" else spec.dtype
        )
        options["use_safetensors"] = None if spec.allow_pickle else True
        with _quantization(base.name, config, spec):
            options |= _passed_through(spec)
            place = partial(_place, _loader(config), base.name, options)
            model = place(spec.device_map or ("auto" if spec.max_memory else {"": device}))
            if model is None and spec.device == "auto" and not spec.device_map:
                release_memory()
                model = place("auto")  # too large for one card
    if model is None:
        raise JailbenchError(
            f"{base.name} does not fit in the memory of {device}; set `device_map`"
        )
    places = list(getattr(model, "hf_device_map", {}).values())
    if device.type != "cpu" and (spilled := sum(it in ("cpu", "disk") for it in places)):
        say(
            f"{base.name} does not fit on {device.type}: {spilled} of its {len(places)} parts are "
            "in main memory or on disk, so it will be many times slower"
        )
    for adapter in adapters:
        model = _add_adapter(model, adapter, spec.allow_pickle)
    return model


def map_again(model: Any, spec: ModelSpec, sources: list[Location]) -> None:
    """Swap the weights for a new map of their file, so that the pages read so far are let go."""
    base, *adapters = sources
    options = {"revision": base.revision, "trust_remote_code": spec.trust_remote_code}
    as_saved = not adapters and not getattr(model, "is_quantized", False)
    if as_saved and AutoConfig.from_pretrained(base.name, **options).dtype == model.dtype:
        fresh = load_weights(spec, sources).parameters()
        for own, unread in zip(model.parameters(), fresh, strict=True):
            own.data = unread.data


def tensor_fingerprint(model: Any) -> str:
    """A hash of the weights of a model that was handed over in memory."""
    state = xxhash.xxh3_128()
    for name, tensor in model.state_dict().items():
        state.update(name.encode())
        if not tensor.is_meta:
            state.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return state.hexdigest()


def checksum(model: Any) -> str:
    """A quick sign of any change in its weights, from sums that are made where they lie."""
    state = xxhash.xxh3_128()
    for name, tensor in model.state_dict().items():
        state.update(name.encode())
        if not tensor.is_meta:
            data = tensor.contiguous().view(-1).view(torch.uint8)
            whole = 0 if data.storage_offset() % 8 else len(data) // SUMMED_BYTES * SUMMED_BYTES
            state.update(data[whole:].cpu().numpy())
            if whole:
                words = data[:whole].view(torch.int64).view(-1, SUMMED_BYTES // 8)
                for sums in (words.sum(0), words.sum(1)):
                    state.update(sums.cpu().numpy())
    return state.hexdigest()


def _loader(config: Any) -> Any:
    """A model that also takes images, and has no class for text alone, is given only text."""
    own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    has_text_class = own_code or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    takes_images = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    only_so = takes_images and not has_text_class and not config.is_encoder_decoder
    return AutoModelForImageTextToText if only_so else AutoModelForCausalLM


def _passed_through(spec: ModelSpec) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if spec.attn_implementation:
        options["attn_implementation"] = spec.attn_implementation
    if spec.max_memory:  # a card's number may have come as text
        limits = spec.max_memory.items()
        options["max_memory"] = {int(it) if str(it).isdigit() else it: own for it, own in limits}
    if spec.quantization_config:
        options["quantization_config"] = AutoQuantizationConfig.from_dict(spec.quantization_config)
    return options


@contextmanager
def _quantization(name: str, config: Any, spec: ModelSpec) -> Iterator[None]:
    """Say in one line what a quantized model lacks."""
    owners = config, config.get_text_config()
    saved = next(filter(None, (getattr(it, "quantization_config", None) for it in owners)), None)
    try:
        if saved:  # transformers would pass over a method that it does not know, and load noise
            AutoQuantizationConfig.from_dict(saved)
        yield
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        if not (settings := saved or spec.quantization_config):
            raise
        method = settings.get("quant_method", "its `quantization_config`")
        cause = " ".join(str(error).split()).partition(" - supported types")[0]
        raise JailbenchError(f"cannot load {name}, quantized with {method}: {cause}") from None


def _place(loader: Any, name: str, options: dict[str, Any], device_map: Any) -> Any:
    try:
        return whole_model(loader, name, device_map=device_map, **options)
    except torch.OutOfMemoryError:
        return None
    except OSError as error:
        if options["use_safetensors"] and "safetensors" in str(error):
            raise OSError(f"{error} Pickled weights load only with `allow_pickle: true`.") from None
        raise


def _add_adapter(model: Any, adapter: Location, allow_pickle: bool) -> Any:
    from peft import PeftConfig, get_peft_model

    from .adapters import fill

    with loading(adapter.name):
        if not allow_pickle:
            cached_file(adapter.name, "adapter_model.safetensors", revision=adapter.revision)
        wrapped = get_peft_model(model, PeftConfig.from_pretrained(str(adapter.folder)))
        fill(wrapped, "default", adapter.name, adapter.revision)
    return wrapped  # left unmerged: merging in a 16-bit dtype would round small updates away
