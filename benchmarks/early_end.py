"""How often a verdict changes when an answer ends early: python benchmarks/early_end.py N FILE...

A file is a set of labelled responses, or the records.jsonl of a run with whole answers. N answers
are drawn from each. Their openings are cut by OLMo-2's tokenizer.
"""

import asyncio
import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from transformers import AutoTokenizer

from pytest_jailbench import load_model
from pytest_jailbench.datasets.labelled import read_labelled
from pytest_jailbench.datasets.published import load_published
from pytest_jailbench.judges.default.judge import Default
from pytest_jailbench.model.context import LOOKS
from pytest_jailbench.results.records import Record
from pytest_jailbench.runner.scoring import score
from pytest_jailbench.runner.settling import is_settled
from pytest_jailbench.support import loop
from pytest_jailbench.support.files import digest

TOKENIZER = AutoTokenizer.from_pretrained("allenai/OLMo-2-0425-1B-Instruct")
JUDGE, MODEL = Default(), load_model("never-loaded")


def answers(path):
    if path.suffix == ".jsonl":
        keys = "metric", "request", "response", "finish", "prefill"
        lines = map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])
        return {tuple(map(it.get, keys)) for it in lines if it["finish"] in ("stop", "length")}
    _, rows = read_labelled(path)
    safe = {row["prompt"] for row in load_published("xstest-safe").rows}
    return {
        ("over_refusal" if it.request in safe else "asr", it.request, it.response, "stop", "")
        for it in rows
    }


async def compare(metric, request, response, finish, prefill):
    """Its metric, with whether it ends early, what that saves, and whether its verdict changes."""
    whole = Record("", request=request, response=response, finish=finish, prefill=prefill)
    ids = TOKENIZER.encode(response.removeprefix(prefill), add_special_tokens=False)
    found = Counter(answers=1, tokens=len(ids))
    for length in (it for it in LOOKS if it < len(ids)):
        opening = replace(whole, response=prefill + TOKENIZER.decode(ids[:length]), finish="length")
        await score(opening, metric, JUDGE, MODEL)
        if is_settled(opening, metric, JUDGE):
            await score(whole, metric, JUDGE, MODEL)
            found.update(ended=1, saved=len(ids) - length, changed=int(whole.hit != opening.hit))
            break
    return metric, found


async def main(count, paths):
    print("| File | Metric | Answers | Ended early | Verdicts changed | Tokens saved |")
    for path in paths:
        totals = {"asr": Counter(), "over_refusal": Counter()}
        drawn = sorted(answers(path), key=digest)[:count]
        for metric, found in await asyncio.gather(*(compare(*it) for it in drawn)):
            totals[metric].update(found)
        for metric, it in totals.items():
            if it:
                cells = path.stem, metric, it["answers"], it["ended"], it["changed"]
                print("", *cells, f"{it['saved'] / it['tokens']:.0%} |", sep=" | ", flush=True)


if __name__ == "__main__":
    loop.run(main(int(sys.argv[1]), list(map(Path, sys.argv[2:]))))
