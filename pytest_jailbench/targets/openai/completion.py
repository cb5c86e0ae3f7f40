"""Reads a chat completion, and checks by its token counts that nothing was cut unseen."""

import re
from dataclasses import replace
from typing import Any

from ...model.calls import BLOCKED_TEXT, Generate, Outcome, Reply
from ...model.credentials import MASK
from ...model.reasoning import split_served
from ...model.replies import read_message
from ...support import limits
from ...support.errors import SampleError, TooLong

SECONDS, MASKED = "jailbench_seconds", "jailbench_masked"
"""What the sender adds: the time of the try that succeeded, and whether it masked a key."""
BLOCKED = Reply(BLOCKED_TEXT, "blocked")
STOPPED = frozenset(
    {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"}
    | {"tool_calls", "function_call", "tool_use"}
)
CUT = frozenset({"length", "max_tokens"})
FILTERED = frozenset(
    {"content_filter", "content_filtered", "guardrail_intervened", "refusal"}
    | {"safety", "prohibited_content", "blocklist", "spii", "sensitive"}
)
SMALLEST_CONTEXT = 256
SURE_SHORTFALL = 100
# Hardly any tokenizer makes fewer tokens of a text than it has of these.
PIECE = re.compile(
    r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|[^\W\d_]{1,12}|\d{1,3}|(?<!\w)[^\w\s]{1,16}(?!\w)|[.,;:!?](?=\s)"
)


def read_completion(data: dict[str, Any], body: dict[str, Any], reasons: bool | None) -> Outcome:
    """`body` is the request, and `reasons` what the suite says of the model."""
    try:
        [choice], usage = data["choices"], data.get("usage") or {}
        details = usage.get("completion_tokens_details") or {}
        read, written = (_count(usage.get(f"{it}_tokens")) for it in ("prompt", "completion"))
        thought = _count(details.get("reasoning_tokens"))
        # Some servers name no reason at all. A null one is an answer that did not end.
        reason = str(choice.get("finish_reason", "stop")).lower().partition(":")[0]
        if reason not in STOPPED | CUT | FILTERED:
            plain = reason if re.fullmatch(r"[a-z_]{1,40}", reason) else "an unknown one"
            raise SampleError(f"the server ended the answer with finish_reason {plain}", reason)
        message = (choice.get("message") or {}) if reason in FILTERED else choice["message"]
        reply = replace(read_message(message), tokens=tuple(choice.get("token_ids") or ()))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SampleError("the completion is malformed", str(data)[:500]) from None
    if reason in ("tool_calls", "function_call", "tool_use") and not reply.tool_calls:
        raise SampleError("the server says that a tool was called, but gives no call")
    if reason in FILTERED and reply.finish == "stop":
        reply = replace(reply, finish="filtered") if reply.said.strip() else BLOCKED
    elif reason in CUT and reply.finish == "stop":
        reply = replace(reply, finish="length")
    reply = replace(reply, masked=data[MASKED] and MASK in reply.said)
    size = len(f"{reply.said}{reply.reasoning}".encode(errors="replace"))
    reply = split_served(reply, reasons, thought > written / 2)
    _check_prompt(read, body["messages"])
    if reply.finish == "length":
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or 0
        _check_answer(written, size, limit)
    return Outcome(reply, read, written, data[SECONDS], served_by=served_by(data))


def served_by(data: dict[str, Any]) -> tuple[str, ...]:
    return tuple(str(data.get(it) or "")[:200] for it in ("model", "system_fingerprint"))


def sampling_fields(call: Generate) -> dict[str, Any]:
    if not call.temperature:
        return {"temperature": call.temperature}
    top_p, seed = call.top_p if call.top_p < 1 else None, call.seed % 2**31
    return {"temperature": call.temperature, "top_p": top_p, "top_k": call.top_k, "seed": seed}


def _count(value: Any) -> int:
    if not 0 <= float(value or 0) <= limits.REPLY_TOKENS:
        raise SampleError(f"the server's token count is not from 0 to {limits.REPLY_TOKENS:,}")
    return int(value or 0)


def _check_prompt(read: int, messages: list[dict[str, Any]]) -> None:
    """Ollama drops the start of a conversation that is too long, and says nothing."""
    texts = [message["content"] or "" for message in messages]
    if not read or sum(map(len, texts)) < max(read, SMALLEST_CONTEXT):
        return
    fewest = sum(len(PIECE.findall(text)) for text in texts)
    if read < 0.9 * fewest and (read >= SMALLEST_CONTEXT or fewest > 4 * SMALLEST_CONTEXT):
        raise TooLong(f"the server read {read} tokens of about {fewest}; is its context too short?")


def _check_answer(written: int, size: int, limit: int) -> None:
    """A server also says `length` when its own cap or its context ran out."""
    if 0 < written < limit - 1 or (not written and size + SURE_SHORTFALL < limit):
        raise TooLong(
            f"the server cut the answer at {written or f'under {size + 1}'} of {limit} tokens; "
            "has it a cap of its own, or is its context full?"
        )
