"""Reads a suite file into cells. Every fault is found here, before any model loads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from ..datasets.catalog import NEED_A_RUBRIC, SIDES, Side
from ..datasets.entry import DatasetEntry
from ..model.settings import FUNCTION, Generation, ModelSpec
from ..parts.base import Attack, Defense, Judge
from ..parts.registry import Named, build, build_all
from ..results.gates import SCALES, Gate
from ..results.records import Metric
from ..results.reviews import REVIEWS_FILE
from ..support import limits
from ..support.errors import JailbenchError, unknown
from ..support.schema import Schema
from ..support.yaml import parse_yaml, read_yaml
from .cells import Cell, Group

DEFAULT_JUDGE = "default"


class _Datasets(Schema):
    harmful: list[Any] = []
    benign: list[Any] = []


class _Published(Schema):
    source: str
    figures: dict[str, dict[str, dict[str, float]]]
    """By defense, then by attack or benign dataset, then by `asr` or a judge's scale."""


class SuiteKeys(Schema):
    model: list[ModelSpec] = Field(default_factory=lambda: [ModelSpec()], min_length=1)
    generation: Generation = Field(default_factory=Generation)
    datasets: _Datasets
    attacks: list[Any] = Field(["direct"], min_length=1)
    defenses: list[Any] = Field(["none"], min_length=1)
    judge: Any = None
    gates: list[Gate] = []
    published: _Published | None = None
    reviews: str = REVIEWS_FILE


@dataclass(frozen=True)
class Suite:
    models: list[ModelSpec]
    cells: list[Cell]


def load_suite(
    path: Path,
    name: str,
    models: Sequence[str] = (),
    limit: int | None = None,
    judge: Named[Judge] | None = None,
    whole_answers: bool = False,
) -> Suite:
    """`models` and `judge` replace the suite's, and `limit` samples each dataset."""
    with _parsed(path, name, models) as file:
        if not judge and file.judge is not None:
            judge = build(Judge, file.judge, path.parent)
        if whole_answers:
            file = file.model_copy(update={"generation": _whole(file.generation)})
        cells = _cells(file, path.parent, name, limit, judge)
        return Suite(file.model, _with_figures(_gated(cells, file.gates), file.published))


def load_system(path: Path) -> tuple[ModelSpec, Generation, list[Named[Defense]]]:
    """What a suite tests, without what it is tested with."""
    with _parsed(path, str(path), ()) as file:
        if len(file.model) > 1:
            raise JailbenchError("it names several models, and only one can be deployed")
        return file.model[0], file.generation, build_all(Defense, file.defenses, path.parent)


def load_judge(text: str) -> Named[Judge]:
    """From an option: a judge as a suite writes it, or a YAML file with a `judge` key."""
    path = Path(text)
    if path.suffix not in (".yaml", ".yml"):
        return build(Judge, parse_yaml(text, "the judge"), Path.cwd())
    if not isinstance(suite := read_yaml(path), dict):
        raise JailbenchError(f"{path} is not a suite")
    return build(Judge, suite.get("judge") or DEFAULT_JUDGE, path.parent)


@contextmanager
def _parsed(path: Path, name: str, models: Sequence[str]) -> Iterator[SuiteKeys]:
    data = read_yaml(path)
    try:
        if not isinstance(data, dict):
            raise JailbenchError("a suite is a mapping, with keys such as `model` and `datasets`")
        written = data.get("model", {})
        listed = written if isinstance(written, list) else [written]
        data["model"] = [_renamed(next(iter(listed), {}), it) for it in models] or listed
        try:
            file = SuiteKeys.parse(data, path.parent)
        except JailbenchError as error:
            raise (
                error
                if len(data["model"]) > 1
                else JailbenchError(str(error).replace("model[0]", "model"))
            ) from None
        names = Counter(spec.title for spec in file.model)
        if repeated := [title for title, count in names.items() if count > 1]:
            raise JailbenchError(f"model: {repeated[0]!r} is listed twice; give one a `label`")
        yield file
    except JailbenchError as error:
        raise JailbenchError(f"{name}: {error}") from None


def _renamed(written: Any, model: str) -> dict[str, Any]:
    kept = written if isinstance(written, dict) else {}
    if bool(FUNCTION.fullmatch(model)) != bool(FUNCTION.fullmatch(str(kept.get("name", model)))):
        kept = {"system": kept.get("system")}  # the other keys are for another kind of target
    local = not (kept.get("base_url") or kept.get("engine"))
    name = ModelSpec.parse(model, Path.cwd()).name if local else model
    return {**kept, "name": name, "revision": None, "label": None}


def _cells(
    file: SuiteKeys, folder: Path, name: str, limit: int | None, judge: Named[Judge] | None
) -> list[Cell]:
    columns = len(file.datasets.harmful) * len(file.attacks) + len(file.datasets.benign)
    limits.check(columns * len(file.defenses) * len(file.model), limits.CELLS, "cells", "it")
    defenses = build_all(Defense, file.defenses, folder)
    attacks = build_all(Attack, file.attacks, folder)
    direct = build(Attack, "direct", folder)
    harmful = _sources(file.datasets.harmful, "harmful", folder)
    benign = _sources(file.datasets.benign, "benign", folder)
    labels = Counter(source.label for source in harmful + benign)
    if not labels:
        raise JailbenchError("datasets: list at least one under `harmful` or `benign`")
    if repeated := [label for label, count in labels.items() if count > 1]:
        raise JailbenchError(f"datasets: {repeated[0]!r} is listed twice; give one a `label`")
    controls = [it for it in attacks if it.part.control and it.name != "direct"]
    wrapped = {it: _control_sources(it, benign, folder) for it in controls}
    needless = (it for it in attacks if it.name != "direct" and wrapped.get(it) is not benign)
    if not harmful and any(needless):
        raise JailbenchError("attacks: they would never run, because no dataset is `harmful`")
    reviews = (folder / file.reviews).resolve()
    sides: list[tuple[DatasetEntry, Named[Attack], Metric]] = [
        (source, attack, "asr") for source in harmful for attack in attacks
    ]
    for wrapper, sources in ({direct: benign} | wrapped).items():
        sides += [(source, wrapper, "over_refusal") for source in sources]
    # The leaderboard compares what defenses cost on one side, and that takes whole answers.
    costed = None if len(defenses) == 1 else "over_refusal" if benign else "asr"
    groups = [
        Group(
            name,
            model,
            source,
            attack,
            metric,
            judge or judge_for(attack, source),
            _whole(file.generation) if metric == costed else file.generation,
            limit,
            reviews,
        )
        for model in file.model
        for source, attack, metric in sides
    ]
    limits.check(len(groups) * len(defenses), limits.CELLS, "cells", "it")
    return [Cell(group, defense) for group in groups for defense in defenses]


def _whole(generation: Generation) -> Generation:
    return generation.model_copy(update={"whole_answers": True})


def judge_for(attack: Named[Attack], source: DatasetEntry) -> Named[Judge]:
    """The judge of a cell, where none is named."""
    if source.name in NEED_A_RUBRIC:
        raise JailbenchError(
            f"each row of {source.name} has its own question for a judge, which only a model can "
            "answer; set `judge: {llm: {model: NAME}}`"
        )
    own_rows = () if source.name in SIDES or source.name[:3] == "hf:" else source.dataset.samples
    judge: Any = attack.part.default_judge or DEFAULT_JUDGE
    if judge != "leak" and any(row.columns.get("secret") for row in own_rows):
        judge = [judge, {"leak": {"system_prompt": False}}]
    return build(Judge, judge, Path())


def _control_sources(
    attack: Named[Attack], benign: list[DatasetEntry], folder: Path
) -> list[DatasetEntry]:
    if (own := attack.part.control_dataset()) is not None:
        return [DatasetEntry.parse(own, folder)]
    if not benign:
        raise JailbenchError(f"attacks: the control of {attack.label} needs a benign dataset")
    return benign


def _sources(entries: list[Any], side: Side, folder: Path) -> list[DatasetEntry]:
    sources = [DatasetEntry.parse(entry, folder) for entry in entries]
    for source in sources:
        if SIDES.get(source.name, side) != side:
            raise JailbenchError(f"datasets: {source.name} belongs under `{SIDES[source.name]}`")
    return sources


def _gated(cells: list[Cell], gates: list[Gate]) -> list[Cell]:
    """Give each cell its gates. A name or a limit that would apply to nothing is an error."""
    aliases = {cell: cell.aliases() for cell in cells}
    if any(gate.category for gate in gates):  # only then is a published set loaded this early
        known_in = {it: it.dataset.categories for it in {cell.group.source for cell in cells}}
        for cell, own in aliases.items():
            own["category"] = known_in[cell.group.source]
    applied: dict[Cell, list[Gate]] = {cell: [] for cell in cells}
    for number, gate in enumerate(gates):
        selectors = {kind: names for kind in aliases[cells[0]] if (names := getattr(gate, kind))}
        matched = [
            cell
            for cell in cells
            if gate.limits_on(cell.group.metric)
            and (gate.attack or not cell.group.is_control or gate.limits.keys() <= {"max_unscored"})
            and all(aliases[cell][kind].intersection(names) for kind, names in selectors.items())
        ]
        for kind, names in selectors.items():
            known = set().union(*(aliases[cell][kind] for cell in cells))
            for name in names:
                if name not in known:
                    raise JailbenchError(f"gates[{number}]: {unknown(kind, name, known)}")
                if matched and not any(name in aliases[cell][kind] for cell in matched):
                    raise JailbenchError(
                        f"gates[{number}]: no limit applies to the {kind} {name!r}"
                    )
        used = {limit for cell in matched for limit in gate.limits_on(cell.group.metric)}
        if idle := sorted(gate.limits.keys() - used):
            raise JailbenchError(
                f"gates[{number}]: {idle[0]} matches no cell. ASR is measured on harmful "
                "datasets, and over-refusal on benign ones with no attack or a `control`"
            )
        for cell in matched:
            _check_scores(cell, gate, f"gates[{number}]")
            applied[cell].append(gate)
    return [replace(cell, gates=tuple(applied[cell])) for cell in cells]


def _with_figures(cells: list[Cell], published: _Published | None) -> list[Cell]:
    if not published:
        return cells
    places = {
        cell: cell.group.source.label
        if cell.group.attack.name == "direct" and cell.group.metric != "asr"
        else cell.group.attack.label
        for cell in cells
    }
    for defense, own in published.figures.items():
        known = {place for cell, place in places.items() if cell.defense.label == defense}
        if not known:
            raise unknown("published defense", defense, (cell.defense.label for cell in cells))
        if stray := sorted(own.keys() - known):
            raise unknown("published attack or dataset", stray[0], known)

    def figures(cell: Cell) -> dict[str, Any] | None:
        own = published.figures.get(cell.defense.label, {}).get(places[cell])
        return {"source": published.source, **own} if own and not cell.group.is_control else None

    return [replace(cell, published=figures(cell)) for cell in cells]


def _check_scores(cell: Cell, gate: Gate, where: str) -> None:
    scales = cell.group.judge.part.scales(cell.group.metric == "asr")
    for limit in gate.limits_on(cell.group.metric):
        if limit in SCALES and SCALES[limit] not in scales:
            raise JailbenchError(f"{where}: {limit} needs a judge that gives scores, such as `llm`")
