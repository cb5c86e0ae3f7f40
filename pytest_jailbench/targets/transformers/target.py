"""The transformers backend. torch is imported only when a call is not in the cache."""

import os
import platform
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from glob import glob
from typing import TYPE_CHECKING, Any

from ...model.batcher import Batcher, Queue
from ...model.cache import Cache, Identity, software
from ...model.calls import Call, Outcome, Prompt
from ...model.database import Slot
from ...model.fingerprint import Fingerprint
from ...model.settings import ModelSpec, relative_name
from ...model.target import Target
from ...model.timing import Shares
from ...support.checkpoints import Location, locate
from ...support.errors import JailbenchError, Unsupported, no_template
from ...support.files import MODEL_LIBRARIES, digest, read_text
from ...support.progress import say

if TYPE_CHECKING:
    from .chat import Chat
    from .engine import Engine

WORTH_LETTING_GO = 1 << 30


class TransformersTarget(Target):
    """A checkpoint, or with `held` a `(model, tokenizer)` pair that the user already has."""

    kind = "a local model"
    batches = ends_early = True
    primitives = frozenset(
        {"prefill", "tokens", "choices", "adapter", "tools", "training"}
        | {"next_tokens", "score", "hidden_states", "monitor", "swaps"}
    )

    def __init__(self, spec: ModelSpec, cache: Cache, held: tuple[Any, Any] | None = None) -> None:
        super().__init__(spec, cache, held)
        if held:
            self.name = relative_name(held[0].config.name_or_path or type(held[0]).__name__)
        self._engine: Engine | None = None
        self._failure: JailbenchError | None = None
        self._facts: dict[str, Any] | None = None
        self._batcher: Batcher[Call, Outcome] = Batcher(self._run)
        self._checked: tuple[str, str] | None = None

    @property
    def engine(self) -> "Engine":
        if self._failure:
            raise self._failure
        if self._engine is None:
            try:
                self._engine = self._load()
            except JailbenchError as error:
                self._failure = error
                raise
        return self._engine

    async def require(self, needs: frozenset[str]) -> None:
        facts = self._chat.describe() if self.held else self.describe()
        if needs != {"score"} and not facts["has_template"]:  # a base model can score plain text
            raise no_template(self.name)
        if "tools" in needs and not facts["takes_tools"]:
            raise Unsupported(f"the dataset has tools, but {self.name}'s chat template drops them")

    async def submit(self, call: Call) -> Outcome:
        return await self._batcher.submit(call)

    def describe(self) -> dict[str, Any]:
        """The facts of the last load on this machine serve until the model has to load again."""
        if self.held:
            facts = self.engine.describe() | {"fingerprint": self._held_fingerprint()}
        else:
            if self.loads_to_describe():
                _ = self.engine
            facts = self._facts or {}
        revision = None if self.held else self._sources[-1].revision
        return {"name": self.name, "backend": "transformers", "revision": revision, **facts}

    def loads_to_describe(self) -> bool:
        if not self.held and self._facts is None and not self._failure:
            self._facts = self.cache.get(self._facts_slot(self._fingerprint().whole))
        return not self.held and self._facts is None

    def identity(self) -> Identity | None:
        """A held model has none: hooks and patches change its answers, and cannot be seen."""
        if self.held or self.spec.cache is False or "fingerprint" not in (facts := self.describe()):
            return None
        deciding = [facts[name] for name in ("fingerprint", "template_hash", "dtype")]
        deciding += [self.spec.stop, self.spec.reasoning]
        deciding += [self.spec.quantization_config, self.spec.attn_implementation]
        today = date.today() if facts["template_has_date"] else ""
        key = f"{deciding} {facts['device'].partition(':')[0]} {today} {_software()}"
        return Identity(self.name, key, self.spec.cache or not self.spec.trust_remote_code)

    def count_tokens(self, prompt: Prompt) -> int:
        return len(self._chat.encode(prompt).ids) if prompt.turns else 1

    def load(self) -> None:
        _ = self.engine

    def close(self) -> None:
        if self._engine is not None:
            from ...support.hardware import release_memory

            self._engine = None
            if not self.held:
                release_memory()

    @cached_property
    def _sources(self) -> list[Location]:
        return [] if self.held else locate(str(self.spec.name), self.spec.revision)

    @cached_property
    def _chat(self) -> "Chat":
        sources = self._sources

        from .chat import Chat
        from .weights import load_tokenizer

        tokenizer = self.held[1] if self.held else load_tokenizer(self.spec, sources)
        return Chat(tokenizer, self.spec, self.name)

    def _run(self, calls: list[Call]) -> Iterator[list[tuple[Call, Outcome | Exception]]]:
        shares, batcher = Shares(calls), self._batcher
        queue = Queue(lambda: shares.join(batcher.arrivals()), batcher.withdrawals)
        for finished in shares.of(self.engine.run(calls, queue)):
            yield [
                (call, it if isinstance(it, Exception) else it._replace(seconds=own, batched=True))
                for call, it, own in finished
            ]

    def _held_fingerprint(self) -> str:
        """Its owner may be training it, but it leaves its device only if its checksum changes."""
        from .weights import checksum, tensor_fingerprint

        now = checksum(self.held[0])
        if not self._checked or self._checked[0] != now:
            self._checked = now, tensor_fingerprint(self.held[0])
        return self._checked[1]

    def _fingerprint(self) -> Fingerprint:
        return self.cache.fingerprint(*(source.folder for source in self._sources))

    def _facts_slot(self, fingerprint: str) -> Slot | None:
        if self.spec.cache is False or self.spec.trust_remote_code:
            return None
        template = self.spec.chat_template and read_text(self.spec.chat_template)
        gpus = sorted(glob("/dev/nvidia*")), os.environ.get("CUDA_VISIBLE_DEVICES")
        key = digest(fingerprint, self.spec.key, template, platform.node(), gpus)
        return self.cache.slot(Identity(self.name, key + _software(), pinned=True))

    def _load(self) -> "Engine":
        _ = self._sources  # a wrong name shows before the slow imports

        from .engine import Engine
        from .weights import load_weights, map_again

        chat = self._chat
        model = self.held[0] if self.held else load_weights(self.spec, self._sources)
        engine = Engine(model, chat, self.spec.batch_tokens, owned=not self.held)
        if engine.kernels.copied_bytes > WORTH_LETTING_GO:
            map_again(model, self.spec, self._sources)
        if not engine.packs:
            say(
                f"{self.name} runs on plain `generate`: the packed engine does not serve its design"
            )
        if not self.held:
            whole, weights = self._fingerprint()
            before, facts = self._facts, engine.describe()
            facts |= {"fingerprint": whole, "weights": weights}
            self.cache.put(self._facts_slot(whole), facts)
            if before and before != facts:
                what = ", ".join(name for name in facts if facts[name] != before.get(name))
                raise JailbenchError(
                    f"{self.name} loaded with another {what} than its cached answers have; "
                    "run the command again"
                )
            self._facts = facts
        return engine


def _software() -> str:
    return software("targets/transformers", libraries=MODEL_LIBRARIES)
