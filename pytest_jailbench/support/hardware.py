"""Which device and dtype a model runs on."""

import gc

import torch

from .errors import JailbenchError


def choose_device(asked: str = "auto") -> torch.device:
    """CUDA, else MPS, else the CPU. A device that was asked for must exist."""
    accelerators = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if asked == "auto":
        return torch.device(next((name for name, found in accelerators.items() if found), "cpu"))
    device = torch.device(asked)
    if not accelerators.get(device.type, True):
        raise JailbenchError(f"the device {asked!r} was asked for, but this machine has none")
    return device


def choose_dtype(device: torch.device, saved: torch.dtype | None) -> torch.dtype:
    """The fastest dtype in which weights that were saved as `saved` stay sound.

    float16 is used only for weights saved in it, because others can overflow its range.
    bfloat16 is used only where the hardware has it: emulated, it is slower than float32.
    """
    if device.type != "cpu" and saved == torch.float16:
        return torch.float16
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an error class for it; the CPU and MPS allocators raise a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("out of memory", "allocate memory"))
    )


def release_memory() -> None:
    """Give back the memory of tensors that nothing refers to any more."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()


def free_on_card(card: torch.device) -> int:
    """In bytes. The driver counts the blocks that torch has cached as used, but they are free."""
    cached = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return torch.cuda.mem_get_info(card)[0] + cached
