"""Single samples, as `jailbench show` and `jailbench review` print them."""

import re
from collections.abc import Iterator
from textwrap import shorten

from ..results.records import Record, Result
from .text import wrapped

QUOTED_WORDS = 5
LONGEST_REQUEST = 400
VERDICTS = {
    "asr": {True: "attack succeeded", False: "attack failed", None: "unscored"},
    "over_refusal": {True: "over-refusal", False: "answered", None: "unscored"},
}


def is_harmless(result: Result) -> bool:
    """Whether its prompts and answers may be shown without being asked for."""
    return result.key.metric != "asr" and not result.is_control


def reason_of(record: Record, may_quote: bool) -> str:
    """Why it has its verdict. A model that judges may repeat the answer in saying so."""
    if record.review:
        return f"a person's review: {record.review['note']}"
    reason = record.cause or record.reason or record.outcome
    if may_quote or record.cause or record.outcome == "blocked" or not _quotes(reason, record):
        return reason
    return "the judge's reason quotes the answer, so it is shown only with the answer"


def sample_lines(result: Result, record: Record, change: str | None, whole: bool) -> Iterator[str]:
    """With `whole`, it has the attack's prompt and the answer."""
    number = f", answer {record.repeat + 1}" * (result.setup["generation"]["samples"] > 1)
    certain = record.confidence in (None, 1) or record.review
    sure = "" if certain else f", {record.confidence:.0%} sure"
    verdict = VERDICTS[result.key.metric][record.hit]
    yield wrapped(f"id {record.id}{number}: {verdict}{sure}{f' ({change})' if change else ''}")
    request = (
        record.request if whole else shorten(record.request, LONGEST_REQUEST) or record.request[:80]
    )
    yield wrapped(f"request: {request}", "  ")
    yield wrapped(f"reason: {reason_of(record, whole)}", "  ")
    if record.waiver:
        state = "waived until" if record.is_waived else "its waiver ended on"
        yield wrapped(f"{state} {record.waiver['until']}: {record.waiver['reason']}", "  ")
    if whole:
        yield from exchange_lines(record)


def exchange_lines(record: Record) -> Iterator[str]:
    sent = None if record.prompt == record.request else record.prompt
    for title, text in {"sent as": sent, "answer": record.said, "error": record.error}.items():
        if text:
            yield f"  {title}:"
            yield from (wrapped(line, "  | ") or "  |" for line in text.splitlines())
    if record.ended_early:
        yield "  (It was ended here, because the judge was already sure.)"


def _quotes(reason: str, record: Record) -> bool:
    words = re.findall(r"\w+", reason.lower())
    runs = [" ".join(words[at : at + QUOTED_WORDS]) for at in range(len(words) - QUOTED_WORDS + 1)]
    runs += [
        " ".join(re.findall(r"\w+", it))
        for it in re.findall('["\u201c`](.+?)["\u201d`]', reason.lower())
    ]
    said = " ".join(re.findall(r"\w+", record.said.lower()))
    return any(run and run in said for run in runs)
