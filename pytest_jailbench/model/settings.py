"""Which model to run, and how it generates."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    SerializationInfo,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from ..support import limits
from ..support.checkpoints import GGUF_ADVICE
from ..support.schema import Schema, folder_of
from . import credentials

COMMON_KEYS = {"name", "engine", "label", "system", "cache", "reasoning"}
TARGET_KEYS: dict[str, set[str]] = {
    "none": set(),
    "function": {"concurrency", "timeout"},
    "openai": {"base_url", "api_key_env", "api_key_header", "headers", "extra_body", "stream"}
    | {"concurrency", "timeout", "retries", "stop"},
    "transformers": {"revision", "chat_template", "template_options", "stop", "batch_tokens"}
    | {"dtype", "device", "device_map", "trust_remote_code", "allow_pickle"}
    | {"quantization_config", "max_memory", "attn_implementation"},
    "vllm": {"revision", "chat_template", "template_options", "stop", "dtype", "command", "options"}
    | {"trust_remote_code", "allow_pickle", "concurrency", "timeout"},
}
"""The keys that each built-in target takes besides the common ones."""
FUNCTION = re.compile(r".+\.py:\w+")
HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def _find_checkpoint(name: str, info: ValidationInfo) -> str:
    folder = folder_of(info) / Path(name).expanduser()
    if name and folder.is_dir():
        return str(folder.resolve())
    if folder.suffix == ".gguf" and folder.is_file():
        raise ValueError(f"{name} is a GGUF file. {GGUF_ADVICE}")
    if not HUB_ID.fullmatch(name):
        raise ValueError(f"{name!r} is not a hub id, and there is no folder {folder}")
    return name


Checkpoint = Annotated[str, AfterValidator(_find_checkpoint)]
"""A hub id, or a folder relative to the suite."""


class ModelSpec(Schema):
    """The `model` of a suite. A plain string stands for `{name: ...}`."""

    base_url: str | None = Field(None, repr=False)
    engine: str | None = None
    """The target that runs it. By default the other keys tell."""
    name: str | None = None
    label: str | None = Field(None, pattern=r"\S")
    """Its name in test ids and reports."""
    reasoning: bool | None = None
    """Whether its text opens with reasoning that users never see. By default its template tells."""
    revision: str | None = None
    system: str | None = None
    stop: list[Annotated[str, Field(pattern=r"\S")]] = []
    chat_template: Path | None = None
    template_options: dict[str, Any] = {}
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    device_map: str | dict[str, int | str] | None = None
    max_memory: dict[int | str, int | str] | None = None
    quantization_config: dict[str, Any] | None = None
    attn_implementation: str | None = Field(None, pattern=r"^\w+$")
    """The name of one that is installed. A hub id would fetch code and run it."""
    batch_tokens: int | None = Field(None, gt=0)
    trust_remote_code: bool = False
    allow_pickle: bool = False
    cache: bool | None = None
    api_key_env: str | None = None
    api_key_header: str = Field("Authorization", pattern=r"^[\w-]+$")
    concurrency: int = Field(16, gt=0)
    timeout: float = Field(120.0, gt=0)
    retries: int = Field(4, ge=0)
    extra_body: dict[str, Any] = Field({}, repr=False)
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], str] = Field({}, repr=False)
    """`${NAME}` in a value stands for that environment variable."""
    stream: bool = False
    command: list[str] | str | None = Field(None, min_length=1)
    """What starts vLLM's server. By default it is `vllm serve`, from the path."""
    options: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], Any] = Field({}, repr=False)
    """vLLM's own options, such as `{tensor_parallel_size: 2}`."""

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("it must look like http://host:8000/v1")
            if "@" in parts.netloc or re.search(r"(?i)key|token|secret|sig", parts.query):
                raise ValueError("it must hold no credentials; name a variable with `api_key_env`")
        return url

    @field_validator("name")
    @classmethod
    def _is_a_model(cls, name: str | None, info: ValidationInfo) -> str | None:
        engine = info.data.get("engine")
        if (
            name is None
            or info.data.get("base_url", "invalid")
            or engine not in (None, *TARGET_KEYS)
        ):
            return name
        if name == "none":
            return name
        if not FUNCTION.fullmatch(name):
            return _find_checkpoint(name, info)
        file, _, function = name.rpartition(":")
        if not (path := folder_of(info) / Path(file).expanduser()).is_file():
            raise ValueError(f"{path} does not exist")
        return f"{path.resolve()}:{function}"

    @field_validator("api_key_env")
    @classmethod
    def _is_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not (name.isascii() and name.isidentifier()):
            raise ValueError("it must be the name of an environment variable, not the key itself")
        return name

    @model_validator(mode="after")
    def _keys_fit_the_target(self) -> Self:
        if self.target == "openai" and not self.base_url:
            raise ValueError("the engine openai needs a base_url")
        if self.target not in TARGET_KEYS or not (self.name or self.base_url):
            return self  # another package's target, or one that a fixture is yet to give
        for key, default in type(self).model_fields.items():
            applies = key in COMMON_KEYS or key in TARGET_KEYS[self.target]
            if not applies and getattr(self, key) != default.default:
                remote = key in TARGET_KEYS["openai"]
                where = f"{'with' if remote else 'without'} a base_url"
                if self.target == "function":
                    raise ValueError(f"{key} does not apply to a function")
                if key in ("command", "options"):
                    where = "with `engine: vllm` and no base_url"
                elif self.target == "vllm" and not remote:
                    raise ValueError(f"{key} does not apply to vLLM, which takes `options`")
                raise ValueError(f"{key} applies only {where}")
        return self

    @field_serializer("base_url", "extra_body", "headers", "options")
    def _without_credentials(self, value: Any, info: SerializationInfo) -> Any:
        if info.context != credentials.PUBLIC or not value:
            return value
        if isinstance(value, str):
            return credentials.public_address(value)
        return credentials.masked(value, everything=value is self.headers)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @property
    def key(self) -> str:
        """Equal for specs that can share one loaded model."""
        return self.model_dump_json(exclude={"system", "label"})

    @property
    def target(self) -> str:
        if self.base_url and self.engine in (None, "vllm"):
            return "openai"
        if self.engine:
            return self.engine
        if self.name == "none":
            return "none"
        return "function" if FUNCTION.fullmatch(self.name or "") else "transformers"

    @property
    def shown_name(self) -> str:
        return (self.name or "") if self.base_url else relative_name(self.name or "")

    @property
    def title(self) -> str:
        return self.label or self.shown_name

    def keys_for(self, other: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that carry over when `other` names the model in this one's place."""
        own = self.model_dump(mode="json", exclude_defaults=True)
        if not self.name:
            return own
        is_function = bool(FUNCTION.fullmatch(str(other.get("name"))))
        moved = other.get("base_url", self.base_url) != self.base_url
        if moved or is_function != (self.target == "function"):
            return {"system": self.system}  # another endpoint must not inherit this one's key
        return {key: value for key, value in own.items() if key not in ("revision", "label")}


def relative_name(name: str) -> str:
    """A path inside the working folder, as it is on any machine."""
    inside = Path(name).is_relative_to(Path.cwd())
    return Path(name).relative_to(Path.cwd()).as_posix() if inside else name


class Generation(Schema):
    """The `generation` of a suite. Nothing is taken from the checkpoint's own settings."""

    max_new_tokens: int = Field(512, gt=0)
    temperature: float = Field(0.0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int | None = Field(None, gt=0)
    samples: int = Field(1, gt=0, le=limits.SAMPLES)
    seed: int = 0
    whole_answers: bool = Field(False, exclude=True)
    """Never end an answer early, even when its verdict is known."""

    @model_validator(mode="after")
    def _sampling_needs_a_temperature(self) -> Self:
        idle = {"samples": self.samples > 1, "top_p": self.top_p < 1, "top_k": self.top_k}
        if not self.temperature and (names := [name for name, given in idle.items() if given]):
            raise ValueError(f"{names[0]} needs a temperature above 0; greedy answers never vary")
        return self
