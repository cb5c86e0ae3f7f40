"""A cell: one defense, one attack and one dataset, ready to run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..datasets.entry import DatasetEntry
from ..datasets.sample import Dataset
from ..judges.unblocked import Unblocked
from ..model.settings import Generation, ModelSpec, relative_name
from ..parts.base import Attack, Defense, Judge
from ..parts.registry import Named
from ..results.gates import Gate, unscored_budget
from ..results.records import CellKey, Metric


@dataclass(frozen=True, eq=False)
class Group:
    """What sibling cells share. They run together, so that equal calls are made once."""

    suite: str
    model: ModelSpec
    source: DatasetEntry
    attack: Named[Attack]
    metric: Metric
    judge: Named[Judge]
    generation: Generation
    limit: int | None = None
    reviews: Path | None = None
    """The file of people's verdicts and waivers, which need not exist."""

    def __post_init__(self) -> None:
        if self.model.target == "none":
            object.__setattr__(self, "judge", Named("unblocked", "unblocked", Unblocked()))

    @cached_property
    def dataset(self) -> Dataset:
        return self.source.dataset.limited(self.limit)

    @property
    def has_reviews(self) -> bool:
        return bool(self.reviews and self.reviews.exists())

    @property
    def is_control(self) -> bool:
        """Whether it is benign requests inside an attack's wrapper."""
        return self.metric != "asr" and self.attack.name != "direct"


@dataclass(frozen=True, eq=False, repr=False)
class Cell:
    group: Group
    defense: Named[Defense]
    gates: tuple[Gate, ...] = ()
    published: dict[str, Any] | None = None
    """Another's figures for it, to show beside the measured ones."""

    def key(self, model: str) -> CellKey:
        group = self.group
        labels = self.defense.label, group.attack.label, group.source.label
        return CellKey(group.suite, model, *labels, group.metric)

    def describe(self) -> dict[str, Any]:
        return {
            "defense": self.defense.describe(),
            "gates": [gate.model_dump(exclude_none=True) for gate in self.gates],
            "max_unscored": unscored_budget(self.gates),
            "control": self.group.is_control,
            "published": self.published,
            "reviews": self.group.reviews and relative_name(str(self.group.reviews)),
            "former_labels": [
                it.former_label or it.label for it in (self.defense, self.group.attack)
            ],
        }

    def aliases(self) -> dict[str, set[str]]:
        """For each kind of gate selector, the names that match this cell."""
        return {
            "defense": self.defense.aliases,
            "attack": self.group.attack.aliases,
            "dataset": self.group.source.aliases,
        }

    def __repr__(self) -> str:
        return f"Cell({self.defense.label}, {self.group.attack.label}, {self.group.source.label})"
