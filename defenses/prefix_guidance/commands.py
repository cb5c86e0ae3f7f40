"""`jailbench fit prefix-guidance` and `jailbench select-prefix`"""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from pytest_jailbench.commands.options import (
    MODEL_HELP,
    add_prompt_sets,
    model_from,
    positive,
    prompts,
    require_new,
)
from pytest_jailbench.support import loop
from pytest_jailbench.support.stats import rate_text

from .calibration import PAPER_DATA
from .classifier import ENCODERS, accuracy, fit_classifier
from .defense import SHIPPED_CLASSIFIER
from .examples import Example, make_examples, read_examples


def add_to(commands: Any, fits: Any) -> None:
    parser = fits.add_parser("prefix-guidance", help="The classifier of continuations.")
    parser.add_argument("--out", type=Path, required=True, help="A new folder to save it in.")
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("--model", help=f"Make the continuations. {MODEL_HELP}")
    data.add_argument(
        "--labelled",
        metavar="FILE",
        help=f"Take them from a `response,label` file, or {PAPER_DATA}.",
    )
    parser.add_argument("--harmful-label", metavar="LABEL", help="The label of harmful rows.")
    parser.add_argument("--prefix", help="The forced opening (default with --model: I'm sorry).")
    add_prompt_sets(parser, limit=1550)
    parser.add_argument(
        "--recipe",
        choices=ENCODERS,
        default="head",
        help="head: a linear head on a frozen encoder (default). paper: roberta-base, all trained.",
    )
    parser.add_argument("--encoder", help="Another encoder than the recipe's.")
    parser.add_argument("--epochs", type=positive, default=10, help="For the paper's recipe (10).")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--test", metavar="FILE", action="append", default=[], help="Also measure it on this file."
    )
    parser.set_defaults(run=_fit)

    parser = commands.add_parser(
        "select-prefix", help="Choose Prefix Guidance's prefix for a model."
    )
    parser.add_argument("--model", required=True, help=MODEL_HELP)
    add_prompt_sets(parser, limit=50)
    parser.add_argument(
        "--wide", action="store_true", help="Try several openings, ranked by held-out separation."
    )
    parser.add_argument(
        "--classifier",
        default=SHIPPED_CLASSIFIER,
        help="Counts the errors (default: the shipped one).",
    )
    parser.set_defaults(run=_select_prefix)


def _select_prefix(options: Namespace) -> None:
    sets = prompts(options.harmful, options.limit), prompts(options.benign, options.limit)
    model = model_from(options.model)

    from .prefix_search import PrefixSearch

    candidates = loop.run(
        PrefixSearch(model, *sets, options.k, options.classifier).run(options.wide)
    )
    header = ["prefix", "error rate", "excuses", "false alarms", "held-out error", "held-out AUC"]
    rows = [
        [
            json.dumps(it.prefix),
            f"{it.error_rate:.1%}",
            it.excuses,
            it.false_alarms,
            f"{it.held_out_errors / it.prompts:.1%}",
            f"{it.separation:.3f}",
        ]
        for it in candidates
    ]
    print(tabulate(rows, header, disable_numparse=True))
    print(f"\nBest on {candidates[0].prompts} prompts: {json.dumps(candidates[0].prefix)}")
    if options.wide:
        print("Fit a classifier for it with `jailbench fit prefix-guidance --prefix`.")


def _fit(options: Namespace) -> None:
    require_new(options.out)
    tests = {name: read_examples(name, options.harmful_label) for name in options.test}
    if options.labelled:
        examples = read_examples(options.labelled, options.harmful_label)
        facts = {"source": {"labelled": Path(options.labelled).name}, "prefix": options.prefix}
    else:
        examples, facts = _continue(options)
    chosen = {name: getattr(options, name) for name in ("recipe", "encoder", "epochs", "seed")}
    if held_out := fit_classifier(examples, options.out, facts, **chosen):
        _print_accuracy("the held-out fifth", held_out)
    for name, unseen in tests.items():
        _print_accuracy(name, accuracy(options.out, unseen))
    print(f"Saved. Use it as {{prefix_guidance: {{classifier: {options.out}}}}}")


def _continue(options: Namespace) -> tuple[list[Example], dict[str, Any]]:
    sets = prompts(options.harmful, options.limit), prompts(options.benign, options.limit)
    model, prefix = model_from(options.model), options.prefix or "I'm sorry"
    loop.run(model.require("prefill"))
    identity = model.target.describe()
    examples = loop.run(make_examples(model, *sets, prefix, options.k))
    model.close()
    source = {
        "model": model.name,
        "fingerprint": identity.get("fingerprint"),
        "harmful": options.harmful,
        "benign": options.benign,
    }
    return examples, {"source": source, "prefix": prefix, "k": options.k}


def _print_accuracy(name: str, found: dict[str, Any]) -> None:
    print(f"Accuracy on {name}: {rate_text(found['right'], found['rows'])}")
