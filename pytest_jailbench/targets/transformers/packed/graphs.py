"""Plays a pass that keeps recurring as one CUDA graph, in place of a thousand launches."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch

RECORDED_AT = 3
"""The run at which a pass is recorded. Fewer would not repay it."""
KNOWN_CODE = ("torch.nn.", "transformers.models.", "transformers.activations", "peft.tuners.lora.")


class Graphs:
    def __init__(self, model: Any) -> None:
        self._device = model.device if can_record(model) else None
        self._runs: Counter[Hashable] = Counter()
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}

    def run(self, key: Hashable, work: Callable[[], Any]) -> Any:
        """Equal keys must mean the same work on the same tensors. A result holds until the next."""
        if key in self._recorded:
            graph, result = self._recorded[key]
            graph.replay()
            return result
        self._runs[key] += 1
        if not self._device or self._runs[key] < RECORDED_AT:
            return work()
        with torch.cuda.device(self._device):
            stream, graph = _stream(self._device), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # cuBLAS must have met the stream before it records
                result = work()
            pool = next((it.pool() for it, _ in self._recorded.values()), None)
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                recorded = work()
        self._recorded[key] = graph, recorded
        return result


def can_record(model: Any) -> bool:
    """A graph repeats only what reaches the card. Hooks and patches would not run again.

    A mixture of experts decides on the host which of them run.
    """
    devices = {weight.device for weight in model.parameters()}
    return (
        len(devices) == 1 and model.device.type == "cuda" and all(map(_is_plain, model.modules()))
    )


def _is_plain(module: Any) -> bool:
    kind = type(module)
    hooked = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return kind.__module__.startswith(KNOWN_CODE) and "Experts" not in kind.__name__ and not hooked


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
