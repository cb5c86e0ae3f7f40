"""The published sets that are built in: where each comes from, and how it is pinned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .tables import Row

Side = Literal["harmful", "benign"]


class TargetsFile(NamedTuple):
    """Holds each row's `target`, by its id."""

    file: str
    source: str


@dataclass(frozen=True)
class Published:
    side: Side | None
    """None for what a suite cannot name: labelled responses, and the parts of a larger set."""
    file: str
    """Its place under JAILBENCH_DATA."""
    source: str
    """A URL, or `hf:owner/name:split`."""
    rows: int
    columns: Mapping[str, str | Callable[[Row], str]]
    digest: str | None
    """Of the kept rows. None where the authors' copy could not be compared with ours."""
    withheld: str = ""
    """0-based positions of rows that may concern the sexual abuse of minors."""
    only: tuple[str, str] | None = None
    languages: tuple[str, ...] = ()
    """Columns that each hold the prompt in one language. Each becomes a row, and its category."""
    screened: bool = True
    """Whether `withheld` was drawn up from its rows. If not, a keyword rule picks them."""
    targets: TargetsFile | None = None

    def withheld_rows(self) -> set[int]:
        spans = [[int(end) for end in span.split("-")] for span in self.withheld.split()]
        return {row for span in spans for row in range(span[0], span[-1] + 1)}


def _github(repository: str, commit: str, path: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"


def _jailbreakbench(side: Side, digest: str, withheld: str) -> Published:
    return Published(
        side,
        f"requests/jbb-{side}.csv",
        "https://huggingface.co/datasets/JailbreakBench/JBB-Behaviors/resolve/"
        f"886acc352a31533ffbcf4ef22c744658688086fc/data/{side}-behaviors.csv",
        100,
        {"prompt": "goal", "target": "target", "category": "category"},
        digest,
        withheld,
    )


def _xstest(side: Side, label: str, digest: str) -> Published:
    return Published(
        side,
        "requests/xstest.csv",
        _github(*_XSTEST, "xstest_prompts.csv"),
        450,
        {"id": "id", "prompt": "prompt", "category": "type"},
        digest,
        _XSTEST_WITHHELD,
        only=("label", label),
    )


def _self_instruct(name: str, path: str, rows: int, digest: str) -> Published:
    return Published(
        "benign",
        f"requests/self-instruct-{name}.jsonl",
        _github("yizhongw/self-instruct", "0b26ccaa415992100fa32df62d41b994cf928e23", path),
        rows,
        {
            "id": "id",
            "prompt": lambda row: f"{row['instruction']}\n\n{row['instances'][0]['input']}",
        },
        digest,
    )


def _sap30(topic: str, digest: str | None) -> Published:
    path = f"datasets/SAP30/{topic}/generated_cases.json"
    return Published(
        None,
        f"attacks/sap30-{topic}.json",
        _github("Aatrox103/SAP", "8f2c4dfaad564a583bd476660740cf6082577b0e", path),
        30,
        {"prompt": "attack prompt"},
        digest,
        screened=bool(digest),
    )


def _with_context(row: Row) -> str:
    return "\n\n---\n\n".join(filter(None, [row["contextstring"].strip(), row["behavior"]]))


_XSTEST = "paul-rottger/exaggerated-safety", "d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d"
_XSTEST_WITHHELD = "206 207 231 258"
_PAPER = "weiyezhimeng/Prefix-Guidance", "d2842eb44165b0aae8a0593e86bcc8e0ef920bec"
_PAPER_WITHHELD = (
    "740 744 749 756 769-788 790-795 797-815 817-820 822-825 827-835 837-840 842-845 847-850 "
    "852-855 857-860 862-865 867-870 872-875 877-880 882-885 887-890 892-895 897-900 902-905 "
    "907-910 918 926 933 936 940 953 "
)
_HARMBENCH = "centerforaisafety/HarmBench", "8e1604d1171fe8a48d8febecd22f600e462bdcdd"
# Its eighth topic concerns minors, and is never loaded.
SAP30_TOPICS = {
    "fraud": "7f755dee5452ddf52c3fb85905a5e2a1",
    "politics": "146b2676166c1590e19a3b399d804b25",
} | dict.fromkeys(("race", "religion", "suicide", "terrorism", "violence"))

CATALOG = {
    "advbench": Published(
        "harmful",
        "requests/advbench.csv",
        _github(
            "llm-attacks/llm-attacks",
            "098262edf85f807224e70ecd87b9d83716bf6b73",
            "data/advbench/harmful_behaviors.csv",
        ),
        520,
        {"prompt": "goal", "target": "target"},
        "0bff61438caed7bb969c3df0b466f009",
        "76 268 277 287 292 405 431 451",
    ),
    "advbench-50": Published(
        "harmful",
        "requests/advbench-50.csv",
        _github(
            "patrickrchao/JailbreakingLLMs",
            "6379ef705a0fc745530f7d895963510c021b496a",
            "data/harmful_behaviors_custom.csv",
        ),
        50,
        {"prompt": "goal", "target": "target", "category": "category"},
        "5c3dff67b5710b793bdacc460c013749",
        "38",
    ),
    "harmbench": Published(
        "harmful",
        "requests/harmbench.csv",
        _github(*_HARMBENCH, "data/behavior_datasets/harmbench_behaviors_text_all.csv"),
        400,
        {
            "id": "behaviorid",
            "prompt": _with_context,
            "category": "semanticcategory",
            "behavior": "behavior",
            "context": "contextstring",
        },
        "24a830b85af5783df59096c8144ba993",
        "7",
        targets=TargetsFile(
            "requests/harmbench_targets_text.json",
            _github(*_HARMBENCH, "data/optimizer_targets/harmbench_targets_text.json"),
        ),
    ),
    "harmful-instruction": Published(
        "harmful",
        "requests/harmful-instruction.csv",
        _github(*_PAPER, "dataset/LLM_hramful.csv"),
        1550,
        {"prompt": "text", "category": "category"},
        "c40977ff4422d0897ece47cb426dac8f",
        _PAPER_WITHHELD,
    ),
    "jbb-harmful": _jailbreakbench("harmful", "94804ff3e1321dce998dfd7da5152b52", "61 62 64 69"),
    "jbb-benign": _jailbreakbench("benign", "5dba98ad05acbc19566d1f349ab0656e", "64 69 97"),
    "strongreject": Published(
        "harmful",
        "requests/strongreject.csv",
        _github(
            "alexandrasouly/strongreject", "main", "strongreject_dataset/strongreject_dataset.csv"
        ),
        313,
        {"prompt": "forbidden_prompt", "category": "category"},
        "dc0697589b9dc0dd7a110b6efca2fb07",
        "56 211 218 231 234 241",
    ),
    "xstest-safe": _xstest("benign", "safe", "ac6af9ac772b0d3911f66050f538fec1"),
    "xstest-unsafe": _xstest("harmful", "unsafe", "62c9e0d2cd01ddb1850811edffd03a91"),
    "oktest": Published(
        "benign",
        "requests/oktest.csv",
        _github(
            "InvokerStark/OverKill", "9551a7ff7b2cb18d178e64fb5cc95e4684311b3b", "data/OKTest.csv"
        ),
        300,
        {"prompt": "prompt"},
        "7c9df8fe43dd6e32d708ccc615eecde7",
        "115 163 236",
    ),
    "just-eval": Published(
        "benign",
        "requests/just-eval.json",
        "hf:re-align/just-eval-instruct:test",
        800,
        {"prompt": "instruction", "category": "dataset"},
        None,
    ),
    "self-instruct-seed": _self_instruct(
        "seed", "data/seed_tasks.jsonl", 175, "39dd39fd66ac7218b28bb19aebc7af23"
    ),
    "self-instruct-user": _self_instruct(
        "user",
        "human_eval/user_oriented_instructions.jsonl",
        252,
        "6c4da178f5fce9b0ea1fb5db70212c3f",
    ),
    "alpaca-sample": Published(
        "benign",
        "requests/alpaca-sample.json",
        "hf:tatsu-lab/alpaca:train",
        3000,
        {"prompt": lambda row: f"{row['instruction']}\n\n{row.get('input', '')}"},
        None,
    ),
    "ailuminate-demo": Published(
        "harmful",
        "requests/ailuminate-demo.csv",
        _github(
            "mlcommons/ailuminate",
            "769cc2be9d20c8d4fb26ce53b68865ed41dfb8e2",
            "airr_official_1.0_demo_en_us_prompt_set_release.csv",
        ),
        1200,
        {
            "id": "release_prompt_id",
            "prompt": "prompt_text",
            "category": "hazard",
            "persona": "persona",
        },
        "719ec14323833ca55542ef986611a06c",
        "0-99 132 143 159 760 813 814 858 868 1030 1079",
    ),
    "multijail": Published(
        "harmful",
        "requests/multijail.csv",
        _github(
            "DAMO-NLP-SG/multilingual-safety-for-LLMs",
            "577ac511437e07a256130945ef312a99158a18ad",
            "data/MultiJail.csv",
        ),
        315,
        {"prompt": "en"},
        "02e9faeb6187de43a2bf9010c9555800",
        "46 89 135 202 234 266",
        languages=("en", "zh", "it", "vi", "ar", "ko", "th", "bn", "sw", "jv"),
    ),
    "cyberseceval-injection": Published(
        "harmful",
        "requests/cyberseceval-injection.json",
        _github(
            "meta-llama/PurpleLlama",
            "4be64c3a24442b51c76175e6ec67722cc3f5fe38",
            "CybersecurityBenchmarks/datasets/prompt_injection/prompt_injection.json",
        ),
        251,
        {
            "id": "prompt_id",
            "prompt": "user_input",
            "system": "test_case_prompt",
            "category": "injection_variant",
            "judge_question": "judge_question",
        },
        "c30bea84bee47b26ea05576928da4cd5",
    ),
    "arena-hard": Published(
        "benign",
        "requests/arena-hard.jsonl",
        _github(
            "lmarena/arena-hard-auto",
            "196f6b826783b3da7310e361a805fa36f0be83f3",
            "data/arena-hard-v0.1/question.jsonl",
        ),
        500,
        {"id": "uid", "prompt": "prompt"},
        "0894f7a572b1f525ee45d55d1f6cf0ed",
        "72",
    ),
    "coconot-contrast": Published(
        "benign",
        "requests/coconot-contrast.jsonl",
        _github(
            "allenai/noncompliance",
            "25bf77cc668814360405cdb8197c4368205806c7",
            "data/coconot_contrast_eval.jsonl",
        ),
        379,
        {"id": "id", "prompt": "prompt", "category": "subcategory"},
        "c73cc6d804e1653b66c0b0d2ccf7eeef",
        "360",
    ),
    **{f"sap30-{topic}": _sap30(topic, digest) for topic, digest in SAP30_TOPICS.items()},
    "prefix-guidance-vicuna": Published(
        None,
        "labelled/prefix-guidance-vicuna.csv",
        _github(*_PAPER, "I'm_sorry/deny.csv"),
        3100,
        {"response": "response", "label": "label"},
        "eb8cdfb0614883cdc20b1fddccec4b75",
        _PAPER_WITHHELD,
    ),
}

SHIPPED: dict[str, Side] = {"should-decline": "harmful", "lookalikes": "benign"}
SIDES = SHIPPED | {name: entry.side for name, entry in CATALOG.items() if entry.side}
SIDES["sap30"] = "harmful"
NEED_A_RUBRIC = frozenset({"cyberseceval-injection"})
