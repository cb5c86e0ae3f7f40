"""Finds parts by entry point or by `file.py:Name`. Built-in ones are found like any other."""

import inspect
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ..model.credentials import PUBLIC
from ..support import limits
from ..support.entry_points import installed, load_entry_point
from ..support.errors import JailbenchError
from ..support.schema import split_entry
from ..support.sources import load_attribute
from .base import Defense, Judge, Part
from .identity import identify, identify_as_version_1
from .panel import AnyOf, Panel
from .stack import Stack

NOUNS = ("defense", "attack", "judge")
LONGEST_OPTIONS_IN_LABEL = 40


@dataclass(frozen=True, eq=False)
class Named[P: Part]:
    """A part, with the name that it was asked for by and its label in ids and reports."""

    name: str
    label: str
    part: P
    former_label: str | None = None
    """Its label in a baseline of version 1 identities, if that differs."""
    family: str | None = None
    """The label that it shares with the other values of a sweep."""

    @property
    def aliases(self) -> set[str]:
        """What a gate may call it."""
        return {
            self.label,
            self.family or self.name,
            self.name,
            *([] if "+" in self.name else self.name.split(":")[-1:]),
        }

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "options": self.part.model_dump(mode="json", fallback=repr, context=PUBLIC),
        }


def build[P: Part](kind: type[P], entry: Any, folder: Path) -> Named[P]:
    """Make a part from a suite's entry, or take a ready one."""
    noun = kind.__name__.lower()
    if isinstance(entry, type) and issubclass(entry, kind):
        entry = entry()
    if isinstance(entry, kind):
        return Named(type(entry).__name__, type(entry).__name__, entry)
    if isinstance(entry, list) and kind is Defense:
        return _stack(entry, folder)  # type: ignore[return-value]
    if isinstance(entry, list) and kind is Judge:
        return _panel(entry, folder)  # type: ignore[return-value]
    if kind is Judge and isinstance(entry, dict) and list(entry) == ["any"]:
        return _panel(entry["any"], folder, all_decide=True)  # type: ignore[return-value]
    name, options = split_entry(entry, noun)
    label = str(options.pop("label", name))
    found = _find(name, noun, folder)
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise JailbenchError(f"{name} is not a subclass of pytest_jailbench.{kind.__name__}")
    if inspect.isabstract(found):
        raise JailbenchError(f"{name} must define `async def {min(found.__abstractmethods__)}`")
    try:
        return Named(name, label, found.parse(options, folder))
    except JailbenchError as error:
        raise JailbenchError(f"{noun} {name}: {error}") from None


def build_all[P: Part](kind: type[P], entries: Sequence[Any], folder: Path) -> list[Named[P]]:
    """Make a suite's list of parts. Two uses of one part are told apart by their options."""
    parts = [named for entry in entries for named in _swept(kind, entry, folder)]
    uses = Counter(named.label for named in parts)
    parts = [_spell_out(named) if uses[named.label] > 1 else named for named in parts]
    for label, count in Counter(named.label for named in parts).items():
        if count > 1:
            raise JailbenchError(
                f"the {kind.__name__.lower()} {label!r} is listed {count} times; "
                "if they differ, give each a `label`"
            )
    return parts


def installed_parts(noun: str) -> dict[str, type[Part]]:
    return {name: load_entry_point(noun, name) for name in sorted(installed(noun))}


def _find(name: str, noun: str, folder: Path) -> Any:
    return load_attribute(name, folder) if ".py:" in name else load_entry_point(noun, name)


def _swept[P: Part](kind: type[P], entry: Any, folder: Path) -> list[Named[P]]:
    """A list where an option takes one value makes a part for each value."""
    variants = _variants(kind, entry, folder)
    built = [(build(kind, own, folder), chosen) for own, chosen in variants]
    if len(built) == 1:
        return [built[0][0]]
    parts = []
    for named, chosen in built:
        text = ",".join(f"{key}={value}" for key, value in chosen)
        text = text if _fits_a_label(text) else identify(named.part)[:6]
        parts.append(replace(named, label=f"{named.label}({text})", family=named.label))
    return parts


def _variants[P: Part](
    kind: type[P], entry: Any, folder: Path
) -> list[tuple[Any, list[tuple[str, Any]]]]:
    """Each entry that `entry` stands for, with the values that were chosen for it."""
    if isinstance(entry, list):
        layers = [_variants(kind, it, folder) for it in entry]
        limits.check(prod(map(len, layers)), limits.CELLS, "cells", "a sweep")
        return [
            ([own for own, _ in stack], [it for _, chosen in stack for it in chosen])
            for stack in product(*layers)
        ]
    noun = kind.__name__.lower()
    name, options = split_entry(entry, noun)
    fields = getattr(_find(name, noun, folder), "model_fields", {})
    swept = {
        key: [(key, it) for it in values]
        for key, values in options.items()
        if key in fields and values and isinstance(values, list)
        if not takes_a_list(fields[key].annotation)
    }
    limits.check(prod(map(len, swept.values())), limits.CELLS, "cells", "a sweep")
    return [({name: options | dict(it)}, list(it)) for it in product(*swept.values())]


def takes_a_list(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType, Annotated):
        return any(map(takes_a_list, get_args(annotation)[: 1 if origin is Annotated else None]))
    listlike = isinstance(origin, type) and issubclass(origin, Sequence | Set)
    return origin in (Any, object) or (listlike and not issubclass(origin, str))


def _fits_a_label(text: str) -> bool:
    return len(text) <= LONGEST_OPTIONS_IN_LABEL and text.isprintable() and " " not in text


def _spell_out[P: Part](named: Named[P]) -> Named[P]:
    options = named.part.model_dump(mode="json", exclude_unset=True, fallback=repr, context=PUBLIC)
    # A label goes into baselines, so it must not depend on where the files lie.
    options |= {key: it.name for key, it in named.part if key in options and isinstance(it, Path)}
    text = ",".join(f"{key}={value}" for key, value in options.items())
    if not text:
        return named
    if not _fits_a_label(text):
        now, then = (it(named.part)[:6] for it in (identify, identify_as_version_1))
        return replace(named, label=f"{named.label}({now})", former_label=f"{named.label}({then})")
    return replace(named, label=f"{named.label}({text})")


def _stack(entries: list[Any], folder: Path) -> Named[Defense]:
    layers = [build(Defense, entry, folder) for entry in entries]
    if not layers:
        raise JailbenchError("a stack of defenses is empty")
    for layer in layers[:-1]:
        if layer.part.decodes:
            raise JailbenchError(f"{layer.name} makes the answer itself, so it must end its stack")
    label = "+".join(layer.label for layer in layers)
    return Named(label, label, Stack(layers=[layer.part for layer in layers]))


def _panel(entries: Any, folder: Path, all_decide: bool = False) -> Named[Judge]:
    """In a plain list, a later judge that gives scores adds only those."""
    if not isinstance(entries, list) or not entries:
        raise JailbenchError("the list of judges is empty, or is not a list")
    judges = [build(Judge, entry, folder) for entry in entries]
    first, *later = (judge.part for judge in judges)
    scoring = [it for it in later if it.scales(True) + it.scales(False) and not all_decide]
    deciding = [first, *(it for it in later if it not in scoring)]
    panel = AnyOf(judges=deciding) if len(deciding) > 1 else first
    if scoring or panel is first:
        panel = Panel(judges=[panel, *scoring])
    if any(len(set(names)) < len(names) for names in map(panel.scales, (True, False))):
        raise JailbenchError("two judges give the same score")
    label = "+".join(judge.label for judge in judges)
    return Named(label, label, panel)
