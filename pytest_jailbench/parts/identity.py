"""What a part is, in a form that is equal on every machine."""

import inspect
import json
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..model.database import Database
from ..model.fingerprint import file_hash, fingerprint
from ..model.settings import ModelSpec
from ..support.files import PACKAGE_DATA, digest, read_text
from ..support.sources import code_digest

# Where and how fast a model runs is no part of what it is.
DECIDING_KEYS = (
    "name",
    "revision",
    "system",
    "stop",
    "chat_template",
    "template_options",
    "extra_body",
)
MODEL_MARKS = ("config.json", "adapter_config.json", "jailbench.json")
OURS = f"{__name__.partition('.')[0]}."


def identify(part: BaseModel, database: Database | None = None) -> str:
    """A digest of its version, options and data, and for a user's part also of its code.

    A built-in option at its default does not count, so adding one leaves baselines comparable.
    """

    def describe(part: BaseModel) -> tuple[Any, dict[str, Any]]:
        kinds = [it for it in type(part).__mro__ if issubclass(it, BaseModel)]
        own = [_file(it) for it in kinds if not it.__module__.startswith((OURS, "pydantic."))]
        code = [code_digest(it) for it in dict.fromkeys(own) if it]
        fields = type(part).model_fields
        options = {name: it for name, it in part if own or it != fields[name].default}
        return [type(part).__name__, getattr(part, "version", 1), code], options

    def folder(path: Path) -> str:
        if any((path / it).exists() for it in MODEL_MARKS):
            return fingerprint([path], database).whole
        files = {it.relative_to(path).as_posix(): it for it in path.rglob("*") if it.is_file()}
        kept = (it for it in files if not re.search(r"(^|/)(\.|__pycache__)", it))
        return digest({name: file_hash(files[name], database) for name in kept})

    def model(spec: ModelSpec) -> list[Any]:
        name: Any = spec.name
        if spec.target == "function":
            file, _, function = name.rpartition(":")
            name = [code_digest(Path(file)), function]
        options = [spec.options] if spec.options else []
        return [name, *(getattr(spec, it) for it in DECIDING_KEYS[1:]), spec.reasoning, *options]

    return _digest(part, describe, folder, model)


def identify_as_version_1(part: BaseModel, database: Database | None = None) -> str:
    """The digest that baselines hold if they were saved when identity followed the source text."""

    def describe(part: BaseModel) -> tuple[Any, dict[str, Any]]:
        kind, options = type(part), dict(part)
        if not kind.__module__.startswith(OURS):
            file = _file(kind)
            return [kind.__name__, *([digest([read_text(file)])] if file else [])], options
        noun = kind.__module__.split(".")[1].removesuffix("s")
        if (then := _version_1_parts().get(f"{noun} {kind.__name__}")) is None:
            return [kind.__name__], options
        fields = kind.model_fields
        options = {k: v for k, v in part if k in then["options"] or v != fields[k].default}
        return [kind.__name__, getattr(kind, "version", None) or then["source"]], options

    return _digest(
        part,
        describe,
        lambda path: fingerprint([path], database).whole,
        lambda spec: [getattr(spec, name) for name in DECIDING_KEYS],
    )


def _digest(
    part: BaseModel,
    describe: Callable[[BaseModel], tuple[Any, dict[str, Any]]],
    folder: Callable[[Path], str],
    model: Callable[[ModelSpec], list[Any]],
) -> str:
    """Files count by their contents, not by their paths."""

    def essence(value: Any) -> Any:
        if isinstance(value, ModelSpec):
            return essence(model(value))
        if isinstance(value, BaseModel):
            kind, options = describe(value)
            return [kind, essence(options), essence(getattr(value, "built_on", ()))]
        if isinstance(value, dict):
            return {str(name): essence(it) for name, it in value.items()}
        if isinstance(value, list | tuple):
            return [essence(it) for it in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(essence(it)) for it in value)
        if isinstance(value, str) and _is_resolved_folder(value):
            value = Path(value)
        if isinstance(value, Path):
            if value.is_dir():
                return folder(value)
            return digest(value.read_bytes().replace(b"\r\n", b"\n").hex())
        return value.pattern if isinstance(value, re.Pattern) else value

    return digest(essence(part))[:16]


def _is_resolved_folder(text: str) -> bool:
    return 1 < len(text) < 1024 and Path(text).is_absolute() and os.path.isdir(text)


def _file(kind: type) -> Path | None:
    """None for a class that was defined at a prompt."""
    try:
        path = Path(inspect.getfile(kind))
    except (TypeError, OSError):
        return None
    return path if path.is_file() else None


@cache
def _version_1_parts() -> dict[str, Any]:
    return dict(json.loads(read_text(PACKAGE_DATA / "version-1-parts.json")))
