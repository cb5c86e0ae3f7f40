"""A fitted probe: its weights, and its scale of thresholds."""

from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_jailbench.model.model import Model
from pytest_jailbench.support.errors import JailbenchError
from pytest_jailbench.support.files import digest
from pytest_jailbench.support.note import read_note
from pytest_jailbench.support.stats import threshold_at

KIND = "prefix-probe"
WEIGHTS = "probe.safetensors"
SHIPPED = Path(__file__).with_name("fitted")
MOST_FALSE_FLAGS = 0.25
BANDS = 3
"""The groups of neighbouring layers that have weights of their own."""


class Probe:
    def __init__(self, folder: Path) -> None:
        self.folder, self.note = folder, read_note(folder)
        if self.note.get("kind") != KIND or not (folder / WEIGHTS).is_file():
            raise JailbenchError(f"{folder} was not made by `jailbench fit prefix-probe`")
        self.digest = digest(self.note, (folder / WEIGHTS).read_bytes().hex())

    @cached_property
    def weights(self) -> dict[str, Any]:
        from safetensors.numpy import load_file

        return load_file(self.folder / WEIGHTS)

    def check(self, model: Model) -> None:
        """Refuse a damaged probe, or a model of another shape."""
        from safetensors import SafetensorError

        try:
            is_whole = self._is_whole()
        except (SafetensorError, LookupError, TypeError):
            is_whole = False
        if not is_whole:
            raise JailbenchError(f"the probe in {self.folder} is damaged; fit it again")
        facts, own = model.target.describe(), self.note["model"]
        if any(facts.get(name, own[name]) != own[name] for name in ("layers", "width")):
            raise JailbenchError(
                f"the probe in {self.folder} is for {own['layers']} layers of width "
                f"{own['width']}, but {model.name} has {facts['layers']} of width {facts['width']}"
            )

    def threshold(self, false_flags: float | None = None) -> float:
        """The score above which a new benign request like the validation ones lies at that rate."""
        validation = self.note["validation"]
        rate = self.note["false_flags"] if false_flags is None else false_flags
        return threshold_at(rate, validation["highest_benign"], validation["benign"])

    def _is_whole(self) -> bool:
        import numpy as np

        note, weights = self.note, self.weights
        layers, width = note["model"]["layers"], note["model"]["width"]
        numbers = [*weights.values(), note["validation"]["highest_benign"], self.threshold()]
        shapes: dict[str, tuple[int, ...]] = {"token": (width,), "prefix": (width,), "bias": (1,)}
        if note["version"] > 1:
            shapes = {"weight": (3, min(BANDS, layers) * width), "bias": (3,)}
            numbers.append(note["floor"])
        fits = shapes == {name: it.shape for name, it in weights.items()}
        return fits and all(np.isfinite(it).all() for it in numbers)
