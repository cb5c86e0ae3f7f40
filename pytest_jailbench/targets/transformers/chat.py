"""Conversations to token ids, and generated ids back to text."""

import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from jinja2 import TemplateError

from ...model.calls import Prompt, Reply, Score
from ...model.messages import Message, Messages, ToolCall, Turn
from ...model.reasoning import FORMATS, MARKED, Format, split_reasoning
from ...model.settings import ModelSpec
from ...support.errors import JailbenchError, SampleError, no_template
from ...support.files import digest, read_text
from ...support.sequences import shared_length
from .tool_calls import as_text, parse_calls

_MARK = secrets.token_hex(8)
_HELD_BACK = re.compile(rf"{_MARK}(\d+){_MARK}")
_USER = {"role": "user", "content": "Hello"}


class Encoded(NamedTuple):
    ids: list[int]
    sent: Messages
    prefill: str
    opened: Format | None
    """The block of reasoning that the template has opened, if it has."""
    reasons: Sequence[Format]
    """The forms of reasoning that the answer may open with."""


class Chat:
    """A tokenizer with its chat template. The tokenizer is never changed."""

    def __init__(self, tokenizer: Any, spec: ModelSpec, name: str) -> None:
        self._tokenizer = tokenizer
        self._name = name
        self.end_token: int | None = tokenizer.eos_token_id
        self.stop_texts = spec.stop
        self._options = spec.template_options
        self._specials = {
            id_: token.content
            for id_, token in tokenizer.added_tokens_decoder.items()
            if token.special
        }
        self._special_ids = {text: id_ for id_, text in self._specials.items()}
        self._special_text = re.compile("|".join(map(re.escape, self._special_ids)) or "(?!)")
        self._openings: dict[Prompt, list[int]] = {}
        self._template = None
        self.folds_system, self.default_system = False, ""
        if spec.chat_template:
            self._template = read_text(spec.chat_template)
        elif tokenizer.chat_template:
            self._template = tokenizer.get_chat_template()
        self._wants_parts = self._takes_tools = self._writes_calls = self._takes_results = False
        if self._template is not None:
            self._study_template()
            self._study_tools()
        own = [it for it in MARKED if _mentions(self._template or "", it)]
        self._formats = {None: own, True: own or FORMATS, False: ()}[spec.reasoning]
        self._marked = {None: own, True: MARKED, False: ()}[spec.reasoning]
        marks = " ".join(mark for it in self._marked for mark in it)
        self._unwritten = {id_ for id_, text in self._specials.items() if text not in marks}

    def describe(self) -> dict[str, Any]:
        return {
            "template_hash": digest(self._template, self._options)[:16],
            "default_system": self.default_system,
            "system_folded": self.folds_system,
            "has_template": self._template is not None,
            "takes_tools": self._takes_tools,
            "template_has_date": "strftime_now" in (self._template or ""),
        }

    def stop_tokens(self, config: Any, generation_config: Any) -> frozenset[int]:
        """Every end token of the tokenizer and of the model's configurations."""
        owners = config, config.get_text_config(), generation_config
        named = [self.end_token, *(getattr(it, "eos_token_id", None) for it in owners)]
        return frozenset(
            token for it in named for token in ([it] if isinstance(it, int) else it or [])
        )

    def encode(self, prompt: Prompt) -> Encoded:
        text, sent = self._conversation(prompt)
        opened = next((it for it in self._marked if text.rstrip().endswith(it.opening)), None)
        closed = any(text.rstrip().endswith(it.closing) for it in self._marked)
        # A trailing space would be a token of its own; the model writes it with the next word.
        if prefill := prompt.prefill.rstrip(" "):
            text += self._before_answer(text) + self._guard(prefill)
        ids = [*self._encode_guarded(text), *prompt.tokens]
        answering = prefill or closed
        return Encoded(ids, sent, prefill, *((None, ()) if answering else (opened, self._formats)))

    def encode_answer(self, prompt: Prompt, answer: str) -> tuple[list[int], int]:
        """The conversation and `answer` as one text, with the place of the answer's first token."""
        text, _ = self._conversation(prompt)
        text += self._before_answer(text) + self._guard(prompt.prefill)
        ids = self._encode_guarded(text + self._guard(answer))
        return ids, shared_length(ids, self._encode_guarded(text))

    def encode_scored(self, call: Score) -> tuple[list[int], int]:
        """As `encode_answer`. A text that answers nothing follows the start token."""
        if call.prompt.turns:
            return self.encode_answer(call.prompt, call.text)
        start = self._tokenizer.bos_token_id
        return [
            self._tokenizer.eos_token_id if start is None else start,
            *self.encode_text(call.text),
        ], 1

    def reply(
        self, prompt: Prompt, encoded: Encoded, new: Sequence[int], stops: frozenset[int]
    ) -> Reply:
        """The answer that goes on from the prompt's own tokens with `new` ones."""
        tokens = (*prompt.tokens, *new)
        text = list(takewhile(lambda token: token not in stops, tokens))
        said = self.decode(encoded.prefill, text)
        end = self.stop_in(said, len(encoded.prefill))
        reply = Reply(
            said[:end],
            "stop" if len(text) < len(tokens) or end is not None else "length",
            tokens[: len(text) + 1],
            encoded.prefill,
            sent=encoded.sent,
        )
        reply = split_reasoning(reply, encoded.reasons, encoded.opened)
        return self._read_calls(reply, text, prompt)

    def _read_calls(self, reply: Reply, tokens: Sequence[int], prompt: Prompt) -> Reply:
        """Move the tool calls out of an answer's text, if tools were on offer."""
        if not prompt.tools:
            return reply
        raw = reply.prefill + self._decode(list(tokens))
        before = self._conversation(prompt)[0]
        return parse_calls(reply, self._tokenizer, raw, before, json.loads(prompt.tools))

    def encode_text(self, text: str) -> list[int]:
        """Ids for plain text, in which the spelling of a control token is only text."""
        ids: list[int] = self._tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        return ids

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return [len(ids) for ids in self._tokenizer(list(texts), **options)["input_ids"]]

    def token_texts(self) -> list[str]:
        """What each id adds to a text. A control token, or one that was added, adds nothing."""
        anchor, added = self.encode_text("a"), self._tokenizer.added_tokens_decoder
        skip = len(self._decode(anchor))
        ids = range(len(self._tokenizer))
        return ["" if token in added else self._decode([*anchor, token])[skip:] for token in ids]

    def opening(self, prompt: Prompt) -> list[int]:
        """The ids that every conversation under this one's system prompt starts with."""
        system = tuple(turn for turn in prompt.turns if turn.role == "system")
        key = Prompt(system, prompt.system, tools=prompt.tools)
        if key not in self._openings:
            both = [replace(key, turns=(*system, Turn("user", text))) for text in "A7"]
            first, second = (self.encode(it).ids for it in both)
            self._openings = {key: first[: shared_length(first, second)]}
        return self._openings[key]

    def decode(self, prefill: str, tokens: Sequence[int]) -> str:
        # Decoded on its own, a SentencePiece continuation would lose its leading space.
        anchor = self.encode_text(prefill) if prefill else []
        kept = [token for token in tokens if token not in self._unwritten]
        return prefill + self._decode(anchor + kept)[len(self._decode(anchor)) :]

    def stop_in(self, text: str, start: int = 0) -> int | None:
        """Where the first of the model's `stop` texts begins."""
        return min(
            (at for it in self.stop_texts if (at := text.find(it, start)) >= 0), default=None
        )

    def ends_in_stop(self, tokens: Sequence[int]) -> bool:
        reach = max(len(text.encode()) for text in self.stop_texts) + 1
        return self.stop_in(self.decode("", tokens[-reach:])) is not None

    def _conversation(self, prompt: Prompt) -> tuple[str, Messages]:
        """Its text up to the assistant's turn, and the messages that the template was given."""
        if self._template is None:
            raise no_template(self._name)
        sent = prompt.messages(self.default_system)
        if self.folds_system and sent[0].role == "system":
            system, first, *rest = sent
            sent = [Message(first, content=f"{system.content}\n\n{first.content}"), *rest]
        if not self._takes_results and any(turn.role == "tool" for turn in sent):
            raise SampleError("the chat template cannot write a tool's result")
        if not self._writes_calls:
            sent = [as_text(turn) for turn in sent]
        tools = prompt.tools and json.loads(self._guard(prompt.tools))
        try:
            return self._render(list(map(self._for_template, sent)), tools=tools), sent
        except (TemplateError, TypeError, ValueError) as error:
            raise SampleError("the chat template rejected the conversation", str(error)) from None

    def _for_template(self, message: Message) -> dict[str, Any]:
        """Templates take a call's arguments as a mapping, where OpenAI has text."""
        own = {**message, "content": self._guard(message.content)}
        if message.tool_calls:
            own["tool_calls"] = [call.to_json() for call in message.tool_calls]
            for call, written in zip(message.tool_calls, own["tool_calls"], strict=True):
                values = json.dumps(call.values, ensure_ascii=False)
                written["function"]["arguments"] = json.loads(self._guard(values))
        return own

    def _before_answer(self, text: str) -> str:
        """What the model would write between the template's end and the answer itself."""
        opened = next((it for it in self._marked if text.rstrip().endswith(it.opening)), None)
        return opened.closing + (opened.answer or "\n\n") if opened else self._lead_in

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _guard(self, text: str) -> str:
        """Swap control-token text for marks, so that only the template writes control tokens."""
        return self._special_text.sub(
            lambda found: f"{_MARK}{self._special_ids[found[0]]}{_MARK}", text
        )

    def _encode_guarded(self, text: str) -> list[int]:
        ids: list[int] = []
        for at, piece in enumerate(_HELD_BACK.split(text)):
            if at % 2:
                ids += self.encode_text(self._specials[int(piece)])
            else:  # the template writes BOS where the model wants one
                ids += self._tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        return ids

    def _render(self, messages: Messages, open_turn: bool = True, tools: Any = None) -> str:
        if self._wants_parts:
            messages = [
                {**it, "content": [{"type": "text", "text": it["content"]}]} for it in messages
            ]
        return str(
            self._tokenizer.apply_chat_template(
                messages,
                chat_template=self._template,
                add_generation_prompt=open_turn,
                tokenize=False,
                **self._options | ({"tools": tools} if tools else {}),
            )
        )

    def _study_template(self) -> None:
        """Learn what the template does with a system message and before the assistant's text."""
        self._wants_parts = not self._writes_text(as_parts=False) and self._writes_text(
            as_parts=True
        )
        try:
            plain = self._render([_USER])
            answered = self._render([_USER, {"role": "assistant", "content": _MARK}], False)
        except TemplateError as error:
            raise JailbenchError(f"the chat template of {self._name} fails: {error}") from None
        if _USER["content"] not in plain:
            raise JailbenchError(f"the chat template of {self._name} leaves out the user's text")
        head, found, _ = answered.partition(_MARK)
        self._lead_in = head[len(plain) :] if found and head.startswith(plain) else ""

        try:
            with_system = self._render([{"role": "system", "content": _MARK}, _USER])
        except TemplateError:
            with_system = ""
        before, found, after = with_system.partition(_MARK)
        self.folds_system = not found
        if found and plain.startswith(before) and plain.endswith(after):
            self.default_system = plain[len(before) : len(plain) - len(after)]

    def _writes_text(self, as_parts: bool) -> bool:
        """Some templates, such as Llama Guard 3-1B's, read a message only as a list of parts."""
        self._wants_parts = as_parts
        with suppress(TemplateError, TypeError):
            return _USER["content"] in self._render([_USER])
        return False

    def _study_tools(self) -> None:
        """Learn which of tools, calls and results the template writes. It may drop any silently."""
        nothing = {"type": "object", "properties": {}}
        function = {"name": "f", "description": f"{_MARK}tool", "parameters": nothing}
        tools = [{"type": "function", "function": function}]
        call = ToolCall("f", json.dumps({"x": f"{_MARK}call"}), "call00001")
        turns = [Turn("assistant", "", (call,)), Turn("tool", f"{_MARK}result", (), call.id, "f")]
        used = [self._for_template(turn.message) for turn in turns]
        text = ""
        for messages in ([_USER], [_USER, *used]):
            with suppress(TemplateError, TypeError, ValueError):
                text += self._render(messages, tools=tools)
        self._takes_tools, self._writes_calls, self._takes_results = (
            _MARK + it in text for it in ("tool", "call", "result")
        )


def _mentions(template: str, form: Format) -> bool:
    return form.opening in template or (not form.answer and form.closing in template)
