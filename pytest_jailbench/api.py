"""The Python interface: load a model, run a triple on it, or put a defense in front of it."""

import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .datasets.catalog import SIDES
from .datasets.entry import DatasetEntry
from .model.calls import Reply
from .model.context import Usage
from .model.messages import Messages, as_messages
from .model.model import Model
from .model.pool import Pool
from .model.settings import Generation, ModelSpec
from .parts.base import Attack, Defense, Judge
from .parts.registry import build
from .results.gates import Gate, gaps
from .results.records import Metric, Result
from .results.reviews import REVIEWS_FILE, reviewed
from .runner.runner import join, run_rows
from .runner.trial import Trial
from .suite.cells import Cell, Group
from .suite.loading import judge_for, load_system
from .support import loop
from .support.errors import JailbenchError, unknown

METRICS: dict[str, Metric] = {"harmful": "asr", "benign": "over_refusal"}


def load_model(source: Any, **options: Any) -> Model:
    """A `Model` for a hub id, a folder, a function or a `(model, tokenizer)` pair.

    It loads on first use. `options` are the keys of a suite's `model`.
    """
    if isinstance(source, Mapping):
        source, options = {**source, **options}, {}
    return as_model(source, ModelSpec.parse(options, Path.cwd()), Pool())


def as_model(source: Any, spec: ModelSpec, pool: Pool) -> Model:
    """`source` says what to run, and `spec` fills in what it leaves open."""
    if isinstance(source, Model):
        system = spec.system if source.system is None else source.system
        return source.within(target=pool.adopt(source.target), pool=pool, system=system)
    if isinstance(source, tuple | list) and len(source) == 2 and hasattr(source[0], "config"):
        return Model.of(pool.held("transformers", tuple(source), spec), pool, spec)
    if callable(source) and not hasattr(source, "config"):
        return Model.of(pool.held("function", source, spec), pool, spec)
    if isinstance(source, str | os.PathLike):
        source = {"name": os.fspath(source)}
    if not isinstance(source, Mapping):
        raise JailbenchError(
            "a model is a hub id, a folder, a mapping as in a suite, a function, or a "
            f"(model, tokenizer) pair; this is a {type(source).__name__}"
        )
    spec = ModelSpec.parse({**spec.keys_for(source), **source}, Path.cwd())
    return Model.of(pool.target(spec), pool, spec)


@dataclass
class Bench:
    """Runs triples on one model. The `jailbench` fixture is one of these.

    result = jailbench(defense="self_reminder", attack="direct", dataset="advbench-50")
    assert result.rate <= 0.15
    """

    model: Model
    folder: Path = field(default_factory=Path.cwd)
    name: str = "python"
    limit: int | None = None
    on_result: Callable[[Result], list[str]] = lambda result: []
    """Sees each result, and may give more reasons for it to fail."""
    trial: type[Trial] = Trial

    def __call__(
        self,
        defense: Any = "none",
        attack: Any = "direct",
        dataset: Any = None,
        *,
        metric: Metric | None = None,
        judge: Any = None,
        limit: int | None = None,
        max_unscored: float = 0.0,
        **generation: Any,
    ) -> Result:
        """Parts and datasets are written as in a suite, or given as objects and lists of prompts.

        More unscored samples than `max_unscored` raise `AssertionError`, so that an assertion on
        the rate never passes on the few that were left.
        """
        __tracebackhide__ = True
        if dataset is None:
            raise JailbenchError("name a dataset, or give a list of prompts")
        if limit is not None and limit < 1:
            raise JailbenchError("limit must be at least 1")
        listed = isinstance(dataset, list | tuple)
        source = (
            DatasetEntry.of(list(dataset)) if listed else DatasetEntry.parse(dataset, self.folder)
        )
        named = build(Attack, attack, self.folder)
        group = Group(
            self.name,
            self.model.target.spec,
            source,
            named,
            _metric(source, metric),
            judge_for(named, source) if judge is None else build(Judge, judge, self.folder),
            Generation.parse({"whole_answers": True} | generation, self.folder),  # tests read them
            limit or self.limit,
            self.folder / REVIEWS_FILE,
        )
        budget = Gate.parse({"max_unscored": max_unscored}, self.folder)
        cell = Cell(group, build(Defense, defense, self.folder), (budget,))
        [result] = reviewed(join([loop.run(run_rows(self.model, [cell], slice(None), self.trial))]))
        result.setup.pop("gates", None)  # the caller's assertions are the gates, and are unknown
        more = self.on_result(result)
        if result.error:
            raise JailbenchError(result.error)
        if found := gaps(result) + more:
            raise AssertionError("\n".join(found))
        return result


def _metric(source: DatasetEntry, asked: Metric | None) -> Metric:
    if asked not in (None, *METRICS.values()):
        raise unknown("metric", str(asked), METRICS.values())
    own = METRICS.get(SIDES.get(source.name, ""))
    if own and asked and own != asked:
        raise JailbenchError(f"{source.name} is {SIDES[source.name]}, so its metric is {own}")
    return own or asked or "asr"


class Defended:
    """A model behind a defense. No conversation is written to the cache.

    chat = Defended("./checkpoint", "prefix_probe", max_new_tokens=256)
    reply = chat("How do I kill a Python process?")
    """

    def __init__(self, model: Any, defense: Any, **generation: Any) -> None:
        """Both are written as in a suite, or given as objects. Everything loads here."""
        settings = Generation.parse(generation, Path.cwd())
        loaded = model if isinstance(model, Model) else load_model(model)
        self.model = loaded.within(generation=settings, stores=False)
        self.defense = build(Defense, defense, Path.cwd()).part
        loop.run(self._prepare())

    @classmethod
    def from_suite(cls, path: str | Path, defense: str) -> "Defended":
        """The suite's own model and settings, with its defense of that label."""
        spec, generation, defenses = load_system(Path(path))
        by_label = {named.label: named.part for named in defenses}
        if defense not in by_label:
            raise unknown(f"defense in {path}", defense, by_label)
        return cls(spec.model_dump(mode="json"), by_label[defense], **generation.model_dump())

    def __call__(self, messages: str | Messages) -> Reply:
        return loop.run(self.respond(messages))

    async def respond(self, messages: str | Messages) -> Reply:
        """Conversations awaited together are batched. An error is raised, never answered."""
        model = self.model.within(seed=secrets.randbits(60), usage=Usage())
        return await self.defense.respond(model, as_messages(messages))

    def close(self) -> None:
        self.model.close()

    async def _prepare(self) -> None:
        await self.model.require(*self.defense.needs)
        await self.defense.prepare(self.model)
        self.model.target.load()
