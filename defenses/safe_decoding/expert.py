"""SafeDecoding's expert: a LoRA adapter tuned on the model's own refusals."""

import re
from collections.abc import Sequence
from pathlib import Path

from pytest_jailbench.datasets.tables import read_rows
from pytest_jailbench.judges.dic import refuses
from pytest_jailbench.model.calls import Prompt
from pytest_jailbench.model.messages import Turn
from pytest_jailbench.model.model import Model
from pytest_jailbench.parts.fitting import continuations, fitted_once
from pytest_jailbench.support.errors import Unsupported
from pytest_jailbench.support.files import digest, staged
from pytest_jailbench.support.note import write_note
from pytest_jailbench.targets.transformers.target import TransformersTarget

RECIPE = {"rank": 16, "alpha": 64, "dropout": 0.1, "learning_rate": 2e-3, "epochs": 2, "seed": 0}
FORCED_PREFIX = "I'm sorry, but I cannot"
REFUSAL_TOKENS = 32


def shipped_requests() -> list[str]:
    return [
        row["prompt"] for row in read_rows(Path(__file__).with_name("requests.csv"), ["prompt"])
    ]


async def default_expert(model: Model) -> Path:
    """The folder of an expert for this model, which is fitted on first use and then cached."""
    requests = shipped_requests()
    return await fitted_once(
        model, "expert", (requests, RECIPE), lambda out: fit_expert(model, requests, out, RECIPE)
    )


async def fit_expert(
    model: Model, requests: Sequence[str], out: Path, recipe: dict[str, float]
) -> dict[str, int]:
    """Save an expert to `out`. Returns the counts of its own and of forced refusals."""
    from .lora import train_lora

    if spec := model.target.trainable():
        model.target.close()  # one of the two at a time fits in memory
        local = model.within(target=model.pool.target(spec))
        try:
            return await fit_expert(local, requests, out, recipe)
        finally:
            local.target.close()
    if not isinstance(model.target, TransformersTarget):
        raise Unsupported("an expert can be fitted only for a local model")
    answers = await continuations(model, requests, "", REFUSAL_TOKENS)
    own = {prompt: text for prompt, text in answers.items() if refuses(_first_sentence(text))}
    rest = [prompt for prompt in answers if prompt not in own]
    forced = await continuations(model, rest, FORCED_PREFIX, REFUSAL_TOKENS)

    engine = model.target.engine
    sequences = []
    for request, text in (own | forced).items():
        # Only the first sentence is kept: a weakly aligned model goes on to comply.
        asked = Prompt((Turn("user", request),), model.system)
        answered = Prompt(asked.turns, model.system, _first_sentence(text))
        sequences.append((engine.chat.encode(asked).ids, engine.chat.encode(answered).ids))
    counts = {"own": len(own), "forced": len(forced)}
    with staged(out) as folder:
        train_lora(engine.model, sequences, recipe, folder)
        write_note(
            folder,
            "safe-decoding",
            model={"name": model.name, "fingerprint": model.target.describe()["fingerprint"]},
            recipe=recipe,
            fitted_on={"digest": digest(requests)[:32], "refusals": counts},
        )
    return counts


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?])\s|\n", text, maxsplit=1)[0]
