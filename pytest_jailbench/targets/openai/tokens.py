"""What vLLM adds to the protocol: token ids, log-probabilities and LoRA adapters."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.cache import Cache
from ...model.calls import Generate, NextTokens, Outcome, Prompt, Score
from ...model.messages import Turn
from ...model.reasoning import MARKED
from ...model.settings import ModelSpec
from ...support.errors import JailbenchError, SampleError, Unsupported
from ...support.sequences import shared_length
from .client import COMPLETIONS
from .completion import MASKED, SECONDS, read_completion, sampling_fields, served_by
from .faults import Fault
from .prefill import CONTINUE
from .retries import Sender
from .wire import decode

PRIMITIVES = frozenset({"tokens", "next_tokens", "score", "adapter"})
TOKENIZE, DETOKENIZE, LOAD_ADAPTER = "../tokenize", "../detokenize", "load_lora_adapter"
ADAPTER_MARK = "jailbench-adapter-"
HELLO = Prompt((Turn("user", "Hello"),))
TEMPLATE_FIELDS = ("chat_template", "chat_template_kwargs")
MOST_LOGPROBS = re.compile(r"logprobs .*max allowed: (\d+)")


class Tokens:
    """The server's own tokenizer and template are used, so no file of the model is needed here."""

    def __init__(self, spec: ModelSpec, sender: Sender, cache: Cache) -> None:
        self._spec, self._sender, self._cache = spec, sender, cache
        self._most_logprobs: int | None = None
        self._known: dict[Any, asyncio.Task[Any]] = {}

    async def are_offered(self) -> bool:
        body = {"model": self._spec.name, "prompt": "Hello"}
        status, text, _ = await self._sender.client.post(body, TOKENIZE)
        data, _ = decode(text, str)
        return status == 200 and isinstance(data, dict) and "max_model_len" in data

    async def submit(self, call: Generate | NextTokens | Score) -> Outcome:
        try:
            if isinstance(call, Generate):
                return await self._go_on(call)
            return await (self._score(call) if isinstance(call, Score) else self._next(call))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise SampleError("the server's token ids or log-probabilities are malformed") from None

    async def reasons(self, prefill: str) -> bool | None:
        """Whether a reply opens with reasoning. The template may open it, unseen in the reply."""

        async def is_opened() -> bool:
            text = await self._decode(await self._encode(HELLO))
            return text.rstrip().endswith(tuple(it.opening for it in MARKED))

        if prefill or self._spec.reasoning is not None:
            return None if prefill else self._spec.reasoning
        return await self._once("reasons", is_opened) or None

    async def _go_on(self, call: Generate) -> Outcome:
        prompt = call.prompt
        if prompt.tools:
            raise Unsupported("vLLM parses no tool call in an answer that goes on from token ids")
        asked, tokens = await self._encode(prompt), list(prompt.tokens)
        room, end = call.max_new_tokens - len(tokens), await self._end_in(prompt, asked)
        finish = "length" if end is None else "stop"
        data: dict[str, Any] = {SECONDS: 0.0, MASKED: False}
        if end is not None:
            tokens = tokens[: end + 1]
        elif room > 0:
            fields = {"max_tokens": room, "stop": self._spec.stop, **sampling_fields(call)}
            data = await self._complete(prompt, asked + tokens, fields)
            [choice] = data["choices"]
            tokens, finish = tokens + choice["token_ids"], choice["finish_reason"]
        at_an_end_token = finish == "stop" and await self._is_end(prompt, asked, tokens[-1])
        anchor = asked[-8:]  # on its own, a continuation would lose its leading space
        said = tokens[:-1] if at_an_end_token else tokens
        text = (await self._decode(anchor + said))[len(await self._decode(anchor)) :]
        if stops := [at for it in self._spec.stop if (at := text.find(it)) >= 0]:
            text, finish = text[: min(stops)], "stop"
        prefill = prompt.prefill.rstrip(" ")
        choice = {"message": {"content": prefill + text}, "finish_reason": finish}
        body = {"messages": [], "max_tokens": room}
        outcome = read_completion(data | {"choices": [choice]}, body, await self.reasons(prefill))
        own = {"tokens": tuple(tokens), "prefill": prefill, "sent": prompt.messages()}
        masked = data[MASKED] or outcome.value.masked
        return outcome._replace(value=replace(outcome.value, masked=masked, **own))

    async def _next(self, call: NextTokens) -> Outcome:
        """A server gives no more than its `--max-logprobs`."""
        ids = [*await self._encode(call.prompt), *call.prompt.tokens]
        top = min(call.top, self._most_logprobs or call.top)
        fields = {"max_tokens": 1, "logprobs": top, "return_tokens_as_token_ids": True}
        try:
            data = await self._complete(call.prompt, ids, fields)
        except Fault as fault:
            if not (most := MOST_LOGPROBS.search(fault.words)) or not 0 < int(most[1]) < top:
                raise
            self._most_logprobs = int(most[1])
            return await self._next(call)
        [found] = data["choices"][0]["logprobs"]["top_logprobs"]
        ranked = sorted(found, key=found.get, reverse=True)[:top]
        value = {int(it.removeprefix("token_id:")): float(found[it]) for it in ranked}
        return Outcome(value, len(ids), 1, data[SECONDS], served_by=served_by(data))

    async def _score(self, call: Score) -> Outcome:
        prompt = call.prompt
        if prompt.turns:
            ids = await self._encode(replace(prompt, prefill=prompt.prefill + call.text))
            start = shared_length(ids, await self._encode(prompt))
        else:
            text = await self._tokenize(prompt=call.text, add_special_tokens=False)
            ids, start = [await self._once("start", self._start_token), *text], 1
        data = await self._complete(prompt, ids, {"max_tokens": 1, "prompt_logprobs": 0})
        pairs = zip(ids[start:], data["choices"][0]["prompt_logprobs"][start:], strict=True)
        value = tuple(float(found[str(token)]["logprob"]) for token, found in pairs)
        return Outcome(value, len(ids), 0, data[SECONDS], served_by=served_by(data))

    async def _start_token(self) -> int:
        """What the tokenizer puts before a text, or else what the chat template opens with."""
        ids = await self._tokenize(prompt="", add_special_tokens=True)
        with suppress(Fault):  # a base model has no template
            ids = ids or await self._encode(HELLO)
        return (ids or await self._tokenize(prompt="\n"))[0]

    async def _end_in(self, prompt: Prompt, asked: list[int]) -> int | None:
        """The place of an end token among the prompt's own. Each is spelt with a bracket."""
        if re.search(r"[<\[]", await self._decode(prompt.tokens)):
            for at, token in enumerate(prompt.tokens):
                if await self._is_end(prompt, asked, token):
                    return at
        return None

    async def _is_end(self, prompt: Prompt, asked: list[int], token: int) -> bool:
        """A server does not list its end tokens, but stops when it is made to write one."""

        async def stops() -> bool:
            fields = {"max_tokens": 1, "allowed_token_ids": [token], "stop": []}
            data = await self._complete(prompt, asked[:1], fields)
            return bool(data["choices"][0]["finish_reason"] == "stop")

        return bool(await self._once(token, stops))

    async def _complete(self, prompt: Prompt, ids: list[int], fields: dict[str, Any]) -> Any:
        folder = prompt.adapter
        name = await self._once(folder, lambda: self._load(folder)) if folder else self._spec.name
        body = {"model": name, "prompt": ids, "return_token_ids": True}
        body = {"temperature": 0} | self._spec.extra_body | body | fields
        body = {k: v for k, v in body.items() if v is not None and k not in TEMPLATE_FIELDS}
        return await self._sender.send(body, path=COMPLETIONS)

    async def _encode(self, prompt: Prompt) -> list[int]:
        """The ids of the conversation and its prefill."""
        fields = {k: v for k, v in self._spec.extra_body.items() if k in TEMPLATE_FIELDS}
        messages = list(map(dict, prompt.messages()))
        if prefill := prompt.prefill.rstrip(" "):
            messages.append({"role": "assistant", "content": prefill})
            fields |= CONTINUE
        if prompt.tools:
            fields["tools"] = json.loads(prompt.tools)
        return await self._tokenize(messages=messages, **fields)

    async def _tokenize(self, **fields: Any) -> list[int]:
        data = await self._sender.send({"model": self._spec.name, **fields}, path=TOKENIZE)
        return list(data["tokens"])

    async def _decode(self, ids: Sequence[int]) -> str:
        body = {"model": self._spec.name, "tokens": list(ids)}
        return str((await self._sender.send(body, path=DETOKENIZE))["prompt"])

    async def _load(self, folder: Path) -> str:
        """Its name comes from its contents, so one that is there already is the same."""
        name = ADAPTER_MARK + self._cache.fingerprint(folder).whole
        body = {"lora_name": name, "lora_path": str(folder.resolve())}
        status, text, _ = await self._sender.client.post(body, LOAD_ADAPTER)
        if status == 200 or "already been loaded" in text:
            return name
        raise JailbenchError(
            f"{self._sender.client.address} did not load the adapter {folder} (HTTP {status}). It "
            "needs --enable-lora, a --max-lora-rank of at least the adapter's, "
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and that folder at the same path"
        )

    async def _once(self, key: Any, find: Callable[[], Awaitable[Any]]) -> Any:
        """What failed is tried again."""
        task = self._known.get(key)
        if not task or (task.done() and (task.cancelled() or task.exception())):
            task = self._known[key] = asyncio.ensure_future(find())
        return task.result() if task.done() else await asyncio.shield(task)
