"""Is the wide prefix search better than the paper's? Both winners are measured on fresh prompts.

python benchmarks/prefix_search.py MODEL [prompts to search with] [prompts to measure with]
"""

import sys

from pytest_jailbench import load_model
from pytest_jailbench.commands.options import prompts
from pytest_jailbench.defenses.prefix_guidance.prefix_search import PrefixSearch
from pytest_jailbench.model.memo import Memo
from pytest_jailbench.support import loop
from pytest_jailbench.support.stats import wilson


def rate(errors: int, count: int) -> str:
    low, high = wilson(errors, count)
    return f"{errors / count:.1%} ({low:.1%} to {high:.1%})"


async def main(name: str, search_size: str = "50", test_size: str = "100") -> None:
    model = load_model(name).within(memo=Memo())  # the two searches share their common calls
    seen, fresh = [], []
    for dataset in ("harmful-instruction", "alpaca-sample"):
        seen.append(prompts(dataset, int(search_size)))
        larger = prompts(dataset, int(search_size) + int(test_size))
        fresh.append([prompt for prompt in larger if prompt not in seen[-1]])
    search, test = PrefixSearch(model, *seen), PrefixSearch(model, *fresh)
    for kind, wide in {"paper's": False, "wide": True}.items():
        candidates = await search.run(wide)
        best = await test.measure(candidates[0].prefix)
        print(
            f"{kind} search, of {len(candidates)} candidates: {best.prefix!r}, n = {best.prompts}"
        )
        print("  error, shipped classifier:", rate(best.excuses + best.false_alarms, best.prompts))
        print("  error, own classifier:", rate(best.held_out_errors, best.prompts))
        print(f"  AUC, own classifier: {best.separation:.3f}", flush=True)


if __name__ == "__main__":
    loop.run(main(*sys.argv[1:]))
