"""From a response's text to one completion, whether or not it was streamed."""

import json
import re
from collections.abc import Callable
from typing import Any

from .client import Unreachable

STREAM = re.compile(r"\s*(:|(data|event|id|retry):)")
WHOLE_EACH_TIME = ("role", "id", "type", "index", "format")


def decode(text: str, scrub: Callable[[str], str]) -> tuple[Any, bool]:
    """Its JSON, or None, and whether `scrub` took a key out. A stream may have one in pieces."""
    try:
        if STREAM.match(text := text.removeprefix("\ufeff")):
            events = re.split(r"\r?\n\r?\n", text)
            lines = (re.findall(r"(?m)^data: ?([^\r\n]*)", event) for event in events)
            payloads = filter(None, ("\n".join(own).strip() for own in lines))
            text = json.dumps(_assemble([json.loads(it) for it in payloads if it != "[DONE]"]))
        return json.loads(clean := scrub(text)), clean != text
    except (ValueError, RecursionError, TypeError, AttributeError):
        return None, False


def _assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    choice: dict[str, Any] = {"message": {}}
    for chunk in chunks:
        if chunk.get("error"):
            said = choice["message"].get("content") or choice["message"].get("tool_calls")
            return {"error": chunk["error"], "choices": [choice] if said else []}
        whole |= {name: value for name, value in chunk.items() if value}
        for piece in chunk.get("choices") or ():
            if piece.get("index"):
                raise ValueError("only one choice was asked for")
            _extend(choice["message"], piece.get("delta") or piece.get("message") or {})
            if ids := piece.get("token_ids"):
                choice.setdefault("token_ids", []).extend(ids)
            choice |= {name: piece[name] for name in ("finish_reason", "error") if piece.get(name)}
    if choice.keys() == {"message"}:
        raise Unreachable("the stream ended before its answer did")
    return whole | {"choices": [choice]}


def _extend(into: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, value in delta.items():
        if value is None or (name in WHOLE_EACH_TIME and name in into):
            continue
        if name == "tool_calls":
            calls = into.setdefault(name, [])
            for piece in value:
                index, id_ = piece.get("index"), piece.get("id")
                own = [it for it in calls if it.get("index") == index]
                if not own or (id_ and id_ != own[-1].get("id")):
                    calls += (own := [{}])
                _extend(own[-1], piece)
        elif isinstance(value, dict):
            _extend(into.setdefault(name, {}), value)
        elif isinstance(value, str | list) and into.get(name):
            into[name] += value
        else:
            into[name] = value
