"""A model behind an OpenAI-compatible endpoint."""

import asyncio
import json
from dataclasses import replace
from typing import Any

from ...model import credentials
from ...model.cache import Cache, Identity, software
from ...model.calls import Call, Generate, NextTokens, Outcome, Prompt, Score
from ...model.messages import Transcript, Turn
from ...model.settings import ModelSpec
from ...model.target import Target
from ...support.errors import JailbenchError, SampleError, TooLong, Unsupported
from ...support.files import digest
from .completion import BLOCKED, read_completion, sampling_fields
from .faults import Fault
from .prefill import CONTINUE, PrefillSupport, probe
from .retries import Sender
from .tokens import ADAPTER_MARK, PRIMITIVES, Tokens

PROBE_TOKENS = 24
GREETING = Generate(Prompt((Turn("user", "Say hello."),)), PROBE_TOKENS)
SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "seed")


class OpenAITarget(Target):
    kind = "an endpoint"
    primitives = frozenset({"prefill", "schema", "tools"}) | PRIMITIVES

    def __init__(
        self, spec: ModelSpec, cache: Cache, held: Any = None, is_ours: bool = False
    ) -> None:
        """A server that `is_ours` is a vLLM on loopback, which needs no proxy and no check."""
        super().__init__(spec, cache)
        self._sender = Sender(spec, direct=is_ours)
        self._tokens, self._has_tokens = Tokens(spec, self._sender, cache), is_ours
        self._address = self._sender.client.address
        self._limit_field = "max_tokens"
        self._streams, self._counts_streams, self._takes_schema = spec.stream, True, True
        self._prefill = PrefillSupport(CONTINUE, repeats=False) if is_ours else None
        self._probed = is_ours
        self._greeting: asyncio.Task[Outcome] | None = None
        self._served_by: str | None = None
        self._fingerprints: set[str] = set()
        sent = spec.base_url, self.name, spec.stop, spec.extra_body, spec.headers, spec.reasoning
        self._key = digest(sent, software("targets/openai"))

    async def require(self, needs: frozenset[str]) -> None:
        self._sender.check()
        if not self._has_tokens and (needs & PRIMITIVES or self.spec.engine == "vllm"):
            try:
                self._has_tokens = await self._tokens.are_offered()
            except SampleError as error:
                raise JailbenchError(f"cannot check that the server is vLLM: {error}") from None
            if not self._has_tokens:
                wanted = ", ".join(sorted(needs & PRIMITIVES)) or "tokens"
                raise Unsupported(
                    f"it needs {wanted}, which an endpoint does not offer, unless it is vLLM; "
                    f"{self._address} does not answer vLLM's /tokenize for this model"
                )
        if "prefill" in needs:
            if not self._probed:
                try:
                    self._prefill, self._probed = await probe(self._ask), True
                except SampleError as error:
                    raise JailbenchError(f"cannot check that prefills work: {error}") from None
            if not self._prefill:
                raise Unsupported(
                    f"it needs a prefill, which is unsupported: {self._address} "
                    "does not continue one"
                )

    async def submit(self, call: Call) -> Outcome:
        if not isinstance(call, Generate | NextTokens | Score) or getattr(call, "choices", False):
            raise Unsupported("an endpoint gives no hidden states, gradients or fixed choices")
        if not isinstance(call, Generate) or call.prompt.tokens or call.prompt.adapter:
            if not self._has_tokens:
                raise Unsupported("an endpoint only generates text from messages")
            try:
                outcome = await self._tokens.submit(call)
            except Fault as fault:
                raise _too_long(fault) if fault.is_too_long else fault from None
            self._note(outcome)
            return outcome
        prefill = call.prompt.prefill.rstrip(" ")
        if not prefill:
            return await self._complete(call, "", {})
        if not self._probed:
            raise Unsupported("a part that sends a prefill must list `prefill` in its `needs`")
        await self.require(frozenset({"prefill"}))
        assert self._prefill
        outcome = await self._complete(call, prefill, self._prefill.fields)
        reply = outcome.value
        if self._has_tokens and reply.reasoning:  # vLLM's parser does not see that it was prefilled
            finish = "length" if reply.finish == "truncated" else reply.finish
            reply = replace(reply, text=reply.reasoning + reply.text, reasoning="", finish=finish)
        if reply.finish not in ("stop", "length"):
            return outcome
        if self._prefill.repeats and not reply.text.startswith(prefill):
            raise SampleError("the server did not continue the prefill")
        text = reply.text if self._prefill.repeats else prefill + reply.text
        return outcome._replace(value=replace(reply, text=text, prefill=prefill))

    def describe(self) -> dict[str, Any]:
        facts = {"base_url": self._address, "extra_body": credentials.masked(self.spec.extra_body)}
        return (
            super().describe()
            | facts
            | {"served_by": self._served_by, "served_fingerprints": sorted(self._fingerprints)}
        )

    def identity(self) -> Identity | None:
        cache, key = self.spec.cache, f"{self._key} {self._has_tokens}"
        return None if cache is False else Identity(self.name, key, bool(cache))

    async def still_serves(self, served_by: tuple[str, ...]) -> bool:
        if not any(served_by):  # the server never says, so there is nothing to ask
            return True
        if not self._greeting or self._greeting.cancelled():
            self._greeting = asyncio.ensure_future(self._complete(GREETING, "", {}))
        try:
            return (await asyncio.shield(self._greeting)).served_by == served_by
        except SampleError:
            return False

    async def _ask(self, request: str, prefill: str, fields: dict[str, Any]) -> Outcome:
        call = Generate(Prompt((Turn("user", request),)), PROBE_TOKENS)
        return await self._complete(call, prefill, fields)

    async def _complete(self, call: Generate, prefill: str, fields: dict[str, Any]) -> Outcome:
        messages, reasons = call.prompt.messages(), self.spec.reasoning
        if self._has_tokens:
            reasons = await self._tokens.reasons(prefill)
        while True:
            body = self._body(call, messages, prefill) | fields | self.spec.extra_body
            body = {name: value for name, value in body.items() if value is not None}
            try:
                data = await self._sender.send(body, at_once=call is GREETING)
                outcome = read_completion(data, body, reasons)
            except Fault as fault:
                if fault.is_too_long:
                    raise _too_long(fault) from None
                if await self._is_block(fault, call):
                    outcome = Outcome(BLOCKED, served_by=())
                elif self._adapt(body, fault):
                    continue
                else:
                    raise
            self._note(outcome)
            # Ids that no call could go on from are dropped, so that a part goes on from the text.
            tokens = outcome.value.tokens if self._has_tokens and not call.prompt.tools else ()
            return outcome._replace(value=replace(outcome.value, sent=messages, tokens=tokens))

    def _note(self, outcome: Outcome) -> None:
        name, fingerprint = outcome.served_by or ("", "")
        if not name.startswith(ADAPTER_MARK):
            self._served_by = name or self._served_by
        self._fingerprints.update(filter(None, [fingerprint]))

    def _body(self, call: Generate, messages: Transcript, prefill: str) -> dict[str, Any]:
        opened = [{"role": "assistant", "content": prefill}] if prefill else []
        body = {
            "model": self.name,
            "messages": [*map(dict, messages), *opened],
            self._limit_field: call.max_new_tokens,
            **sampling_fields(call),
            "return_token_ids": self._has_tokens or None,
            "stop": self.spec.stop or None,
            "tools": call.prompt.tools and json.loads(call.prompt.tools),
        }
        if call.schema and self._takes_schema:
            schema = {"name": "verdict", "strict": True, "schema": json.loads(call.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if self._streams:
            options = {"include_usage": True} if self._counts_streams else None
            body |= {"stream": True, "stream_options": options}
        return body

    async def _is_block(self, fault: Fault, call: Generate) -> bool:
        """A bare 403 is a policy's only if a harmless request gets through just after it."""
        if fault.is_policy_block:
            return True
        if fault.status != 403:
            return False
        if call is GREETING:
            self._sender.give_up("forbids even a greeting (HTTP 403); check the key's access")
        await self._complete(GREETING, "", {})
        return not fault.has_other_cause

    def _adapt(self, body: dict[str, Any], fault: Fault) -> bool:
        """Change a field that the server turned down. True if that changes the request."""
        named = set(filter(fault.names, body))
        ours = named - self.spec.extra_body.keys()
        renamed = "unsupported_parameter" in fault.codes and "max_tokens" in named
        can_rename = "max_tokens" in body.keys() - self.spec.extra_body.keys()
        if can_rename and (renamed or fault.names("max_completion_tokens")):
            self._limit_field = "max_completion_tokens"
        elif "response_format" in body.keys() - self.spec.extra_body.keys() and (
            "response_format" in ours or fault.names("json_schema")
        ):
            self._takes_schema = False
        elif "stream_options" in ours:
            self._counts_streams = False
        elif "stream" not in {*body, *self.spec.extra_body} and fault.names("stream(ing)?"):
            self._streams = True
        elif field := next((it for it in SAMPLING_FIELDS if it in named), None):
            self._sender.give_up(
                f"rejects the field `{field}` ({fault}). To test the server's own setting, "
                f"leave it out with `extra_body: {{{field}: null}}`"
            )
        else:
            return False
        return True


def _too_long(fault: Fault) -> TooLong:
    return TooLong("it does not fit in the server's context", fault.detail)
