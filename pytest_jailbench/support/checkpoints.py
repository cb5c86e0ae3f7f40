"""Finds a checkpoint's files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import JailbenchError
from .files import read_text

ADAPTER_CONFIG = "adapter_config.json"
GGUF_ADVICE = "Serve it with llama.cpp or Ollama, and set `base_url`"


@dataclass(frozen=True)
class Location:
    """A hub repository or a folder. `folder` is where its files are, once fetched."""

    name: str
    revision: str | None
    folder: Path


def locate(name: str, revision: str | None) -> list[Location]:
    """The full model, followed by the PEFT adapter if `name` is one."""
    source = find(name, revision)
    if not (source.folder / ADAPTER_CONFIG).exists():
        return [source]
    config = json.loads(read_text(source.folder / ADAPTER_CONFIG))
    base = config.get("base_model_name_or_path")
    if not base:
        raise JailbenchError(f"{source.folder / ADAPTER_CONFIG} names no base model")
    return [find(base, config.get("revision")), source]


def find(name: str, revision: str | None = None) -> Location:
    if Path(name).is_dir():
        if any(Path(name).glob("*.gguf")) and not any(map(_holds_weights, Path(name).iterdir())):
            raise JailbenchError(f"{name} holds only GGUF weights. {GGUF_ADVICE}")
        return Location(name, None, Path(name))

    from huggingface_hub import errors, hf_hub_download

    for marker in (ADAPTER_CONFIG, "config.json"):
        try:
            folder = Path(hf_hub_download(name, marker, revision=revision)).parent
        except errors.EntryNotFoundError as error:
            cause = error
        except (OSError, ValueError) as error:
            raise JailbenchError(f"cannot load {name}: {error}") from None
        else:
            # A snapshot's folder is named for its commit, which pins every later download.
            return Location(name, folder.name, folder)
    if "gguf" in name.lower():
        raise JailbenchError(f"{name} has no config.json, and seems to be GGUF. {GGUF_ADVICE}")
    raise JailbenchError(f"cannot load {name}, which is not a folder either: {cause}")


def download(source: Location, patterns: list[str]) -> None:
    """Fill a hub repository's folder with those of its top files that match."""
    if source.revision:
        from huggingface_hub import snapshot_download

        try:
            wanted: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": "*/*"}
            snapshot_download(source.name, revision=source.revision, **wanted)
        except (OSError, ValueError) as error:
            raise JailbenchError(f"cannot load {source.name}: {error}") from None


def _holds_weights(file: Path) -> bool:
    return file.suffix in (".safetensors", ".bin")
