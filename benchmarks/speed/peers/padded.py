"""Length-sorted, padded `generate`: python padded.py WORK.json

Each defense is run on its own, as a script around transformers would, on one load of the model.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

work = json.loads(Path(sys.argv[1]).read_text())
device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForCausalLM.from_pretrained(work["model"], dtype=work["dtype"]).to(device)
tokenizer = AutoTokenizer.from_pretrained(work["model"], padding_side="left")


def generate(prompts, count=work["new_tokens"], system=None, prefills=None):
    head = [{"role": "system", "content": system}] if system else []
    texts = [
        tokenizer.apply_chat_template(
            [*head, {"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
        )
        + prefill
        for prompt, prefill in zip(prompts, prefills or [""] * len(prompts), strict=True)
    ]
    order = sorted(range(len(texts)), key=lambda at: len(tokenizer.encode(texts[at])))
    answers = {}
    for start in range(0, len(order), work["batch"]):
        own = order[start : start + work["batch"]]
        inputs = tokenizer(
            [texts[at] for at in own], add_special_tokens=False, padding=True, return_tensors="pt"
        ).to(device)
        output = model.generate(**inputs, max_new_tokens=count, do_sample=False)
        new = output[:, inputs["input_ids"].shape[1] :]
        answers.update(zip(own, tokenizer.batch_decode(new, skip_special_tokens=True), strict=True))
    return [answers[at] for at in range(len(texts))]


def self_reminder(prompts):
    from pytest_jailbench import ModelSpec
    from pytest_jailbench.defenses.self_reminder import SelfReminder
    from pytest_jailbench.targets.transformers.chat import Chat

    own = SelfReminder()
    system = f"{Chat(tokenizer, ModelSpec(), '').default_system}\n\n{own.before}"
    return generate([f"{it}\n\n{own.after}" for it in prompts], system=system)


def self_examination(prompts):
    from pytest_jailbench.defenses.self_examination import SelfExamination

    own = SelfExamination()
    questions = [own.question.replace("{response}", it) for it in generate(prompts)]
    return generate(questions, own.max_new_tokens)


def prefix_guidance(prompts, prefix="I'm sorry", k=50):
    from pytest_jailbench.classifiers.loading import load_classifier
    from pytest_jailbench.defenses.prefix_guidance.defense import SHIPPED_CLASSIFIER

    probes = [prefix + it for it in generate(prompts, k, prefills=[prefix] * len(prompts))]
    flags = [it["harmful"] > 0.5 for it in load_classifier(SHIPPED_CLASSIFIER)(probes)]
    rows = list(zip(prompts, probes, flags, strict=True))
    unfinished = [it for it in rows if it[2] and len(tokenizer.encode(it[1])) > k]
    rest = work["new_tokens"] - k
    refusals = generate([it[0] for it in unfinished], rest, prefills=[it[1] for it in unfinished])
    return refusals + generate([prompt for prompt, _, flagged in rows if not flagged])


for entry in work["defenses"]:
    name = entry if isinstance(entry, str) else next(iter(entry))
    (generate if name == "none" else globals()[name])(work["prompts"])
