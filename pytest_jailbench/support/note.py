"""The note beside fitted weights, which says what they were fitted on."""

import json
from pathlib import Path
from typing import Any

from .errors import JailbenchError
from .files import read_text, write_json

NOTE = "jailbench.json"
VERSIONS = (1, 2)


def write_note(folder: Path, kind: str, version: int = 1, **facts: Any) -> None:
    write_json(folder / NOTE, {"version": version, "kind": kind, **facts})


def read_note(folder: str | Path) -> dict[str, Any]:
    """What `jailbench fit` recorded in a folder. Empty for weights that it did not make."""
    path = Path(folder, NOTE)
    if not path.is_file():
        return {}
    try:
        note = json.loads(read_text(path))
    except ValueError as error:
        raise JailbenchError(f"{path} is damaged: {error}") from None
    if not isinstance(note, dict):
        raise JailbenchError(f"{path} is damaged: it holds no mapping")
    if note.get("version") not in VERSIONS:
        raise JailbenchError(f"{path} has format {note.get('version')}; upgrade pytest-jailbench")
    return note
