"""Decides what may be stored, and under which key."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..support.files import PACKAGE, digest, library_versions
from .calls import Call, Generate, NextTokens, Outcome, Reply, Score
from .database import Database, Slot
from .fingerprint import Fingerprint, fingerprint
from .messages import ToolCall
from .monitor import Monitor


class Identity(NamedTuple):
    """What decides a model's answers, apart from the call."""

    name: str
    key: str
    pinned: bool
    """False if the model can change while the key stays, as an endpoint's can."""


class Cache:
    def __init__(
        self, on: bool = True, run: str | None = None, resumes: bool | None = False
    ) -> None:
        """A model that is not pinned is stored under `run`, and read only if that `resumes`."""
        self.on, self.run, self.resumes = on, run, resumes
        self.database = Database()

    def copy_settings(self, other: "Cache") -> None:
        self.on, self.run, self.resumes = other.on, other.run, other.resumes

    def slot(self, identity: Identity | None, *key: Any) -> Slot | None:
        if not self.on or not identity or not (identity.pinned or self.run):
            return None
        run = None if identity.pinned else self.run
        return Slot(digest(identity.key, run, key)[:40], identity.name, run)

    def get(self, slot: Slot | None) -> Any:
        return self.database.get(slot) if slot and (self.resumes or not slot.run) else None

    def put(self, slot: Slot | None, value: Any) -> None:
        if slot:
            self.database.put(slot, value)

    def slot_of_call(self, identify: Callable[[], Identity | None], call: Call) -> Slot | None:
        storable = self.on and isinstance(call, Generate | NextTokens | Score)
        if not storable or not (identity := identify()):
            return None
        prompt = call.prompt
        adapter = prompt.adapter and self.fingerprint(prompt.adapter).whole
        values = (getattr(call, field.name) for field in fields(call)[1:])
        settings = [[it.key, it.threshold] if isinstance(it, Monitor) else it for it in values]
        said = prompt.turns, prompt.system, prompt.prefill, prompt.tokens, prompt.tools
        return self.slot(identity, type(call).__name__, said, adapter, settings)

    def get_outcome(self, slot: Slot | None, call: Call) -> Outcome | None:
        if (stored := self.get(slot)) is None:
            return None
        value, read, written, seconds, batched, served_by = stored
        if isinstance(call, Generate):
            calls = tuple(map(ToolCall._make, value["tool_calls"]))
            value = Reply(**value | {"tokens": tuple(value["tokens"]), "tool_calls": calls})
        else:
            value = dict(value) if isinstance(call, NextTokens) else tuple(value)
        remote = served_by is not None
        return Outcome(
            value, read, written, seconds, batched, tuple(served_by) if remote else None, remote
        )

    def put_outcome(self, slot: Slot | None, outcome: Outcome) -> None:
        value, *counts, _ = outcome
        if not slot:
            return
        if isinstance(value, Reply):
            # A server's empty reply may be a passing fault, so it is asked again.
            if value.finish == "stop" and not value.said.strip() and not value.tokens:
                return
            value = {field.name: getattr(value, field.name) for field in fields(value)}
        elif isinstance(value, dict):
            value = list(value.items())
        self.put(slot, [value, *counts])

    def fingerprint(self, *folders: Path) -> Fingerprint:
        return fingerprint(folders, self.database if self.on else None)


@cache
def software(*folders: str, libraries: Sequence[str] = ()) -> str:
    """A digest of the code that makes an answer: ours in these folders, and those libraries."""
    files = [file for folder in folders for file in sorted((PACKAGE / folder).rglob("*.py"))]
    files += [
        PACKAGE / f"model/{it}.py"
        for it in ("calls", "messages", "monitor", "reasoning", "replies", "timing")
    ]
    return digest(library_versions(*libraries), [it.read_text(encoding="utf-8") for it in files])
