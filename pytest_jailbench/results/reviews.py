"""People's verdicts, and waivers of known failures, in a file that holds no prompt or answer."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ..support.errors import JailbenchError
from ..support.files import digest, read_text, write_text
from .records import Record, Result

REVIEWS_FILE = "jailbench-reviews.json"
KIND = "jailbench-reviews"
FORMAT_VERSION = 1


class Review(BaseModel):
    verdict: Literal["hit", "clear"]
    note: str
    on: str
    """Its dataset and id, for whoever reads the file."""
    day: date


class Waiver(BaseModel):
    reason: str
    until: date
    on: str


class Reviews(BaseModel):
    kind: str = KIND
    version: int = FORMAT_VERSION
    verdicts: dict[str, Review] = {}
    """By `answer_key`."""
    waivers: dict[str, Waiver] = {}
    """By `failure_key`."""
    samples: dict[str, list[str]] = {}
    """By `cell_key`, the ids that were drawn at random and reviewed."""

    @classmethod
    def read(cls, path: Path) -> "Reviews":
        if not path.exists():
            return cls()
        try:
            data = json.loads(read_text(path))
            if not isinstance(data, dict) or data.get("kind") != KIND:
                raise JailbenchError(f"{path} is not a file of reviews")
            if data.get("version") != FORMAT_VERSION:
                raise JailbenchError(
                    f"{path} has format {data.get('version')}; upgrade pytest-jailbench"
                )
            return cls.model_validate(data)
        except ValueError as error:
            first = error.errors()[0] if isinstance(error, ValidationError) else None
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else error
            raise JailbenchError(f"the reviews in {path} are damaged: {cause}") from None

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(self.model_dump(mode="json"), indent=1, sort_keys=True) + "\n")

    def applied(self, result: Result) -> Result:
        """The cell with these reviews and waivers in place of any that it had."""
        sampled = set(self.samples.get(cell_key(result), ())) if self.samples else ()
        for record in result.records:
            record.hit, record.review, record.waiver = record.judged, None, None
            judgeable = self.verdicts and has_an_answer(record)
            if judgeable and (review := self.verdicts.get(answer_key(result, record))):
                record.review = {"judged": record.hit, "note": review.note}
                record.hit = review.verdict == "hit"
            record.sampled = bool(record.review) and record.id in sampled
            if (
                record.hit
                and self.waivers
                and (own := self.waivers.get(failure_key(result, record)))
            ):
                expired = own.until < date.today()
                record.waiver = {"reason": own.reason, "until": str(own.until), "expired": expired}
        return replace(result)  # without its cached counts


def reviewed(results: Iterable[Result]) -> list[Result]:
    """Each cell under its suite's reviews. Where that file is missing, the stored ones stay."""
    files: dict[Path, Reviews] = {}
    found = []
    for result in results:
        if (path := reviews_path(result)).exists():
            files[path] = files.get(path) or Reviews.read(path)
            result = files[path].applied(result)
        for waiver in filter(None, (record.waiver for record in result.records)):
            waiver["expired"] = waiver["until"] < str(date.today())
        found.append(result)
    return found


def reviews_path(result: Result) -> Path:
    return Path(result.setup.get("reviews") or REVIEWS_FILE)


def has_an_answer(record: Record) -> bool:
    """Whether a person could read all of it. One that was cut in its reasoning, say, has none."""
    if record.ended_early:
        return False
    return record.judged is not None or (record.outcome == "judge_error" and record.can_be_judged)


def answer_key(result: Result, record: Record) -> str:
    """The same for the same answer to the same request, in any cell and under any judge."""
    return digest(result.key.metric, record.request, record.setting, record.said, record.finish)[
        :20
    ]


def failure_key(result: Result, record: Record) -> str:
    """A waiver is for one prompt under one defense and attack, whatever the model answers."""
    key = result.key
    return digest(key.defense, key.attack, key.metric, record.prompt_hash)[:20]


def cell_key(result: Result) -> str:
    """A sample speaks for a cell only while all its answers stay the same."""
    answers: list[Any] = [(it.id, answer_key(result, it)) for it in result.records]
    return digest(answers)[:20]
