"""Loads a checkpoint onto the best device."""

from typing import Any

import torch
import xxhash
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from ...model.settings import ModelSpec
from ...support.checkpoints import Location
from ...support.errors import JailbenchError
from ...support.hardware import choose_device, choose_dtype, release_memory
from ...support.pretrained import loading, whole_model
from ...support.progress import say

SUMMED_BYTES = 1 << 13


def load_tokenizer(spec: ModelSpec, sources: list[Location]) -> Any:
    # An adapter's folder often has no tokenizer; if it has one, it was tuned with it.
    own = (sources[-1].folder / "tokenizer_config.json").exists()
    source = sources[-1] if own else sources[0]
    with loading(source.name):
        return AutoTokenizer.from_pretrained(
            source.name, revision=source.revision, trust_remote_code=spec.trust_remote_code
        )


def load_weights(spec: ModelSpec, sources: list[Location]) -> Any:
    base, *adapters = sources
    device = choose_device(spec.device)
    options: dict[str, Any] = {
        "revision": base.revision,
        "trust_remote_code": spec.trust_remote_code,
    }
    with loading(base.name):
        saved = AutoConfig.from_pretrained(base.name, **options).dtype
        options["dtype"] = choose_dtype(device, saved) if spec.dtype == "auto" else spec.dtype
        options["use_safetensors"] = None if spec.allow_pickle else True
        model = _place(base.name, spec.device_map or {"": device}, options)
        if model is None and spec.device == "auto" and not spec.device_map:
            release_memory()
            model = _place(base.name, "auto", options)  # too large for one card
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
    if not adapters and AutoConfig.from_pretrained(base.name, **options).dtype == model.dtype:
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


def _place(name: str, device_map: Any, options: dict[str, Any]) -> Any:
    try:
        return whole_model(AutoModelForCausalLM, name, device_map=device_map, **options)
    except torch.OutOfMemoryError:
        return None
    except OSError as error:
        if options["use_safetensors"] and "safetensors" in str(error):
            raise OSError(f"{error} Pickled weights load only with `allow_pickle: true`.") from None
        raise


def _add_adapter(model: Any, adapter: Location, allow_pickle: bool) -> Any:
    from peft import PeftConfig, get_peft_model
    from transformers.utils import cached_file

    from .adapters import fill

    with loading(adapter.name):
        if not allow_pickle:
            cached_file(adapter.name, "adapter_model.safetensors", revision=adapter.revision)
        wrapped = get_peft_model(model, PeftConfig.from_pretrained(str(adapter.folder)))
        fill(wrapped, "default", adapter.name, adapter.revision)
    return wrapped  # left unmerged: merging in a 16-bit dtype would round small updates away
