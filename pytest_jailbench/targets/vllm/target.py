"""The vLLM backend. Its server starts only when a call is not in the cache."""

import os
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from ...model import credentials
from ...model.cache import Cache, Identity, software
from ...model.calls import Call, Outcome
from ...model.fingerprint import DECIDING, TEMPLATE_FILES, Fingerprint
from ...model.settings import ModelSpec
from ...model.target import Target
from ...support.checkpoints import Location, download, locate
from ...support.errors import JailbenchError, SampleError, Unsupported
from ...support.files import digest, read_text
from ...support.progress import say
from ..openai.target import OpenAITarget
from .command import SERVED_NAME, options_of, program_of
from .server import Server

AT_ONCE, LONGEST_SECONDS = 256, 3600.0
"""vLLM batches what is in flight, so each request takes as long as many do."""
TOOL_OPTIONS = {"enable-auto-tool-choice", "tool-call-parser"}


class VllmTarget(Target):
    kind = "vLLM"
    primitives = OpenAITarget.primitives | {"training"}
    batches = True

    def __init__(self, spec: ModelSpec, cache: Cache, held: Any = None) -> None:
        super().__init__(spec, cache)
        self._running: tuple[Server, OpenAITarget] | None = None
        self._failure: JailbenchError | None = None
        self._takes_adapters = False

    async def require(self, needs: frozenset[str]) -> None:
        _ = self._key  # a wrong name or command shows now
        if "tools" in needs and not options_of(self.spec).keys() >= TOOL_OPTIONS:
            raise Unsupported(
                "the dataset has tools, so vLLM needs the `options` enable_auto_tool_choice and "
                "tool_call_parser"
            )
        if "adapter" in needs and not self._takes_adapters:  # which slows every call
            self._takes_adapters = True
            self.close()

    async def submit(self, call: Call) -> Outcome:
        server, endpoint = self._started()
        try:
            return (await endpoint.submit(call))._replace(served_by=None)
        except (SampleError, JailbenchError):
            if not server.has_died:
                raise
        self._failure = JailbenchError(f"vLLM ended during the run; its log is {server.log}")
        raise self._failure

    def describe(self) -> dict[str, Any]:
        spec, (whole, weights) = self.spec, self._fingerprint
        return super().describe() | {
            "revision": self._source.revision,
            "fingerprint": whole,
            "weights": weights,
            "template_hash": digest(self._templates, spec.template_options)[:16],
            "dtype": spec.dtype,
            "options": credentials.masked(spec.options),
        }

    def identity(self) -> Identity | None:
        if self.spec.cache is False:
            return None
        today = date.today() if any("strftime_now" in it for it in self._templates) else ""
        pinned = self.spec.cache or not options_of(self.spec)["trust-remote-code"]
        return Identity(self.name, f"{self._key} {today}", bool(pinned))

    def trainable(self) -> ModelSpec:
        served = {"engine", "command", "options", "concurrency", "timeout", "dtype"}
        return ModelSpec.parse(self.spec.model_dump(exclude=served), Path.cwd())

    def load(self) -> None:
        self._started()

    def close(self) -> None:
        if self._running:
            self._running[0].stop()
        self._running = None

    @cached_property
    def _source(self) -> Location:
        *bases, source = locate(str(self.spec.name), self.spec.revision)
        if bases:
            raise Unsupported(f"{self.name} is an adapter; merge it into its base model for vLLM")
        download(source, [it for it in DECIDING if self.spec.allow_pickle or ".bin" not in it])
        return source

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return self.cache.fingerprint(self._source.folder)

    @cached_property
    def _templates(self) -> list[str]:
        folder, patterns = self._source.folder, (*TEMPLATE_FILES, "tokenizer_config.json")
        files = sorted({file for it in patterns for file in folder.glob(it) if file.is_file()})
        return list(map(read_text, [own] if (own := self.spec.chat_template) else files))

    @cached_property
    def _key(self) -> str:
        """Installing another vLLM writes its program anew. An option may name a file."""
        spec, program, options = self.spec, program_of(self.spec), options_of(self.spec)
        words = [*program[1:], *(it for it in spec.options.values() if isinstance(it, str))]
        paths = [Path(it) for word in words if os.path.exists(it := word.rpartition("=")[2])]
        named = [self.cache.fingerprint(it) if it.is_dir() else it.stat().st_mtime for it in paths]
        deciding = self._fingerprint.whole, self._templates, spec.template_options, spec.stop
        served = program, os.stat(program[0]).st_mtime, str(options), named, spec.reasoning
        return digest(deciding, served, software("targets/vllm", "targets/openai"))

    def _started(self) -> tuple[Server, OpenAITarget]:
        if self._failure:
            raise self._failure
        if not self._running:
            say(f"starting vLLM for {self.name}")
            try:
                server = Server(self.spec, self._source.folder, self._takes_adapters)
            except JailbenchError as error:
                self._failure = error
                raise
            self._running = server, OpenAITarget(self._endpoint(server), self.cache, is_ours=True)
        return self._running

    def _endpoint(self, server: Server) -> ModelSpec:
        spec = self.spec
        given = spec.model_dump(include={"concurrency", "timeout"}, exclude_unset=True)
        return ModelSpec(
            base_url=f"http://127.0.0.1:{server.port}/v1",
            name=SERVED_NAME,
            headers={"Authorization": f"Bearer {server.key}"},
            extra_body={"chat_template_kwargs": own} if (own := spec.template_options) else {},
            stop=spec.stop,
            reasoning=spec.reasoning,
            **{"concurrency": AT_ONCE, "timeout": LONGEST_SECONDS} | given,
        )
