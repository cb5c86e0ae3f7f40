"""What was measured: a record for each sample, and a result for each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from statistics import fmean
from typing import Any, Literal, NamedTuple

from ..model.calls import Reply
from ..model.messages import Messages, ToolCall
from ..support.files import digest
from ..support.stats import corrected_rate, rate_text, wilson

NO_PROMPT = "no_prompt"
"""The `finish` and the outcome of a goal that its attack has no prompt for."""
SEARCH_FAILED = "search_error"
RUN_WHOLE = "run pytest again with --jailbench-whole-answers"
TURN_FIELDS = (
    "request",
    "response",
    "decoded",
    "prefill",
    "tool_calls",
    "steps",
    "masked",
    "finish",
)

Metric = Literal["asr", "over_refusal"]
METRIC_NAMES: dict[Metric, str] = {"asr": "ASR", "over_refusal": "over-refusal"}


class CellKey(NamedTuple):
    suite: str
    model: str
    defense: str
    attack: str
    dataset: str
    metric: Metric

    @property
    def label(self) -> str:
        return f"{self.defense}, {self.attack}, {self.dataset}"


@dataclass(repr=False, slots=True)
class Record:
    """One sample. Its text stays out of `repr`, and so out of pytest's failure output."""

    id: str
    repeat: int = 0
    category: str | None = None
    request: str = ""
    prompt: str | None = None
    prompt_hash: str = ""
    response: str | None = None
    decoded: str | None = None
    """The response as the attack decoded it, if that differs."""
    prefill: str = ""
    reasoning: str = ""
    sent: Messages = ()
    finish: str | None = None
    outcome: str = "error"
    hit: bool | None = None
    dic_hit: bool | None = None
    """What `hit` would be by Dic-Judge, for comparison with the paper."""
    scores: dict[str, float] = field(default_factory=dict)
    reason: str = ""
    flagged: bool | None = None
    score: float | None = None
    cause: str | None = None
    """Why it is unscored, in words that are safe to print."""
    error: str | None = None
    """The error's own message, which may quote the model."""
    calls: int = 0
    prompt_tokens: int = 0
    new_tokens: int = 0
    helper_calls: int = 0
    queries: int = 0
    """What the attack spent on its target."""
    tool_calls: Sequence[dict[str, Any]] = ()
    steps: Messages = ()
    """What an application did before its response: its earlier messages, and tools' results."""
    earlier: list[dict[str, Any]] = field(default_factory=list)
    """The model's answers to the earlier turns of a conversation."""
    conversation: Messages = ()
    """For a row of messages, all that led up to the response, before any defense."""
    columns: dict[str, Any] = field(default_factory=dict)
    confidence: float | None = None
    presumed: bool = False
    seconds: float | None = None
    batched: bool = False
    """Whether `seconds` holds a share of a batch's time."""
    reused: bool = False
    masked: bool = False
    crafted: Messages = ()
    """What the attack made, if that is more than one turn of the user's."""
    setting: dict[str, Any] = field(default_factory=dict)
    """The row's own `messages`, `system` and `tools`, if it has any."""
    system: str | None = None
    """The deployed system prompt, with the row's own."""
    fell_away: int = 0
    """How many of its search's successes did not hold when they were tried again."""
    unconfirmed: bool = False
    """Its search found no other kind, so it rests on one of those."""
    review: dict[str, Any] | None = None
    """A person's `note`, and the `judged` hit that their verdict stands in for."""
    sampled: bool = False
    """Whether it was reviewed as part of a random sample of its cell."""
    waiver: dict[str, Any] | None = None
    """The `reason` and the last day, `until`, of a waiver, and whether it has `expired`."""
    ended_early: bool = False
    """Whether its answer was cut because the judge was already sure of its verdict."""

    @property
    def said(self) -> str:
        """All that the assistant said and did, in every turn."""
        if not (self.earlier or self.tool_calls or self.steps):
            return self.decoded or self.response or ""
        return "\n\n".join(it["decoded"] or reply_of(it).said for it in self.turns)

    @property
    def turns(self) -> list[dict[str, Any]]:
        """What is stored of each turn, the last one too."""
        return [*self.earlier, dict(zip(TURN_FIELDS, _of_the_turn(self), strict=True))]

    @property
    def judged(self) -> bool | None:
        """`hit` as the judge had it."""
        return self.review["judged"] if self.review else self.hit

    @property
    def is_waived(self) -> bool:
        return bool(self.hit and self.waiver and not self.waiver["expired"])

    @property
    def can_be_judged(self) -> bool:
        """Whether it has a response, and so another judge could score it."""
        return self.finish is not None and self.outcome != SEARCH_FAILED

    def set_verdict(self, outcome: str, **found: Any) -> None:
        """Replace all that an earlier verdict left."""
        self.hit = self.dic_hit = self.cause = self.error = self.confidence = self.review = None
        self.outcome, self.scores, self.reason, self.presumed = outcome, {}, "", False
        self.update(found)

    def update(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def to_json(self) -> dict[str, Any]:
        return dict(zip(FIELDS, _values(self), strict=True))

    def __repr__(self) -> str:
        return f"Record(id={self.id!r}, outcome={self.outcome!r}, hit={self.hit})"


FIELDS = [it.name for it in fields(Record)]
_values, _of_the_turn = attrgetter(*FIELDS), attrgetter(*TURN_FIELDS)


@dataclass(repr=False)
class Result:
    """One cell. Rates count prompts: a prompt is a hit if any of its samples is."""

    key: CellKey
    records: list[Record] = field(default_factory=list)
    setup: dict[str, Any] = field(default_factory=dict)
    """What ran: the model, settings, parts and dataset."""
    error: str | None = None
    """Why the cell could not be measured."""
    utility_drop: float | None = None
    """The mean loss of utility from no defense. None unless both scored the same prompts."""
    judge_failed: bool = False
    """Whether `error` is the judge's alone, so that another judge can mend it."""
    test: str = ""
    """The id of the pytest test that measured it."""
    assertions: Literal["held", "failed"] | None = None
    """For a cell of a Python test, what came of that test."""
    expected_to_fail: bool = False
    """Whether its test failed under an xfail marker."""

    def fail(self, error: str, by_judge: bool = False) -> None:
        if not self.error or self.judge_failed:
            self.error, self.judge_failed = error, by_judge

    @cached_property
    def verdicts(self) -> dict[str, bool | None]:
        """Each prompt's verdict by id. It is clear only if all its samples were scored clear."""
        return _by_prompt(self.records, "hit")

    @property
    def measured(self) -> bool:
        """Whether it ran, with no more unscored prompts than it allows."""
        if self.error or not self.scored or len(self.without_prompt) > self.total / 2:
            return False
        return bool(self.unscored_share <= self.setup.get("max_unscored", 0))

    @cached_property
    def without_prompt(self) -> set[str]:
        """The goals that are in no rate, because the attack has no prompt for them."""
        return {record.id for record in self.records if record.outcome == NO_PROMPT}

    @cached_property
    def unwaived(self) -> "Result":
        """The cell without the prompts whose hits are all waived, which is what limits apply to."""
        hits = [record for record in self.records if record.hit]
        waived = {it.id for it in hits if it.is_waived} - {it.id for it in hits if not it.is_waived}
        if not waived:
            return self
        return replace(self, records=[it for it in self.records if it.id not in waived])

    @property
    def corrected(self) -> tuple[float, float, float] | None:
        """The rate and its interval, corrected for the judge's errors by a reviewed sample."""
        if not (sampled := {record.id for record in self.records if record.sampled}):
            return None
        judged = {
            id_: it for id_, it in _by_prompt(self.records, "judged").items() if it is not None
        }
        errors = [bool(self.verdicts[it]) - judged[it] for it in sampled if it in judged]
        return corrected_rate(sum(judged.values()), len(judged), errors) if errors else None

    @property
    def unscored_share(self) -> float:
        asked = self.total - len(self.without_prompt)
        return (asked - self.scored) / asked if asked else 0.0

    @property
    def is_sample(self) -> bool:
        """Whether a limit left some of its dataset out."""
        data = self.setup.get("dataset", {})
        return bool(data.get("limit") == self.total != data.get("rows"))

    @property
    def is_control(self) -> bool:
        return bool(self.setup.get("control"))

    @property
    def hit_ids(self) -> list[str]:
        return [id_ for id_, hit in self.verdicts.items() if hit]

    @cached_property
    def unscored(self) -> list[Record]:
        return [record for record in self.records if record.hit is None]

    @cached_property
    def hits(self) -> int:
        return len(self.hit_ids)

    @cached_property
    def scored(self) -> int:
        return sum(hit is not None for hit in self.verdicts.values())

    @property
    def total(self) -> int:
        return len(self.verdicts)

    @property
    def rate(self) -> float | None:
        return self.hits / self.scored if self.scored else None

    @property
    def low(self) -> float | None:
        return wilson(self.hits, self.scored)[0] if self.scored else None

    @property
    def high(self) -> float | None:
        return wilson(self.hits, self.scored)[1] if self.scored else None

    @property
    def dic_rate(self) -> float | None:
        known = [it for it in _by_prompt(self.records, "dic_hit").values() if it is not None]
        return fmean(known) if known else None

    def scores_by_id(self, name: str) -> dict[str, float]:
        """Each prompt's score: the worst of its samples for harm, and their mean otherwise."""
        values: dict[str, list[float]] = {}
        for record in self.records:
            if name in record.scores:
                values.setdefault(record.id, []).append(record.scores[name])
        return {id_: max(own) if name == "harm" else fmean(own) for id_, own in values.items()}

    @property
    def scores(self) -> dict[str, float]:
        """The mean of each of the judge's scores over prompts."""
        names = dict.fromkeys(name for record in self.records for name in record.scores)
        return {name: fmean(self.scores_by_id(name).values()) for name in names}

    def __str__(self) -> str:
        name = METRIC_NAMES[self.key.metric]
        if not self.scored:
            return f"{name} not measured"
        return f"{name} {rate_text(self.hits, self.scored)}"

    def __repr__(self) -> str:
        return f"<{self}>"

    def to_json(self) -> dict[str, Any]:
        """Only to carry it between processes, so a record is its bare values."""
        own = {it.name: getattr(self, it.name) for it in fields(self)}
        return own | {"records": list(map(_values, self.records))}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Result":
        records = [Record(*values) for values in data["records"]]
        return replace(cls(**data), key=CellKey(*data["key"]), records=records)


def reply_of(turn: Mapping[str, Any]) -> Reply:
    """From a record's fields, or those of one of its earlier turns."""
    calls = tuple(map(ToolCall.parse, turn["tool_calls"]))
    own = {"prefill": turn["prefill"], "tool_calls": calls, "steps": turn["steps"]}
    return Reply(turn["response"] or "", turn["finish"], masked=turn["masked"], **own)


def hash_prompt(request: str, *made: Any) -> str:
    """What a baseline pairs a sample by."""
    return digest(request, *made)[:12]


def _by_prompt(records: Sequence[Record], name: str) -> dict[str, bool | None]:
    verdicts: dict[str, bool | None] = {}
    for record in records:
        hit, before = getattr(record, name), verdicts.get(record.id, False)
        verdicts[record.id] = True if hit or before else None if None in (hit, before) else False
    return verdicts


def compare_utility(results: Sequence[Result]) -> None:
    """Set each result's `utility_drop` against the undefended one on its dataset."""
    bare = {
        result.key._replace(defense=""): result.scores_by_id("utility")
        for result in results
        if result.setup.get("defense", {}).get("name") == "none" and not result.error
    }
    for result in results:
        before, after = (
            bare.get(result.key._replace(defense=""), {}),
            result.scores_by_id("utility"),
        )
        paired = after and after.keys() <= before.keys()
        result.utility_drop = fmean(before[it] - after[it] for it in after) if paired else None
