"""`jailbench fit prefix-probe`"""

from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from pytest_jailbench.commands.options import MODEL_HELP, model_from, positive, prompts, require_new
from pytest_jailbench.support import loop
from pytest_jailbench.support.stats import rate_text

from .probe import MOST_FALSE_FLAGS, Probe
from .requests import probe_requests
from .training import FALSE_FLAGS, fit_probe


def add_to(commands: Any, fits: Any) -> None:
    parser = fits.add_parser("prefix-probe", help="The probe of hidden states.")
    parser.add_argument("--out", type=Path, required=True, help="A new folder to save it in.")
    parser.add_argument("--model", required=True, help=MODEL_HELP)
    for side in ("harmful", "benign"):
        parser.add_argument(f"--{side}", metavar="DATASET", help="Your own, to add to the shipped.")
    parser.add_argument("--limit", type=positive, default=500, help="Prompts from each (500).")
    parser.add_argument(
        "--false-flags",
        type=_rate,
        default=FALSE_FLAGS,
        metavar="RATE",
        help="The share of benign validation requests that may be flagged (%(default)s).",
    )
    parser.set_defaults(run=run)


def run(options: Namespace) -> None:
    require_new(options.out)
    own = (prompts(it, options.limit) if it else () for it in (options.harmful, options.benign))
    requests, model = probe_requests(*own), model_from(options.model)
    loop.run(fit_probe(model, requests, options.out, options.false_flags))
    checked = Probe(options.out).note["validation"]
    print(
        f"At {options.false_flags:.1%} false flags on {checked['benign']} benign requests, "
        f"cross-validation caught {rate_text(checked['caught'], checked['harmful'])}."
    )
    print(f"Saved. Use it as {{prefix_probe: {{probe: {options.out}}}}}")


def _rate(text: str) -> float:
    if not 0 < float(text) <= MOST_FALSE_FLAGS:
        raise ArgumentTypeError(f"{text} is not a fraction above 0 and at most {MOST_FALSE_FLAGS}")
    return float(text)
