import asyncio
import random

import pytest

from pytest_jailbench import Batcher
from pytest_jailbench.support import loop
from pytest_jailbench.targets.transformers.budget import Budget

from .tiny import together


@pytest.mark.parametrize("seed", range(10))
def test_every_caller_gets_its_own_value_in_as_few_batches_as_there_are_rounds(seed):
    rng, batches = random.Random(seed), []

    def work(numbers):
        batches.append(numbers)
        for number in rng.sample(numbers, len(numbers)):
            yield [(number, ValueError() if number == 13 else number + 1)]

    batcher = Batcher(work)

    async def count_up(number, rounds):
        for _ in range(rounds):
            for _ in range(rng.randrange(5)):
                await asyncio.sleep(0)
            number = await batcher.submit(number)
        return number

    jobs = [(rng.randrange(30), rng.randint(1, 4)) for _ in range(60)]
    results = together((count_up(*job) for job in jobs), return_exceptions=True)
    for (start, rounds), result in zip(jobs, results, strict=True):
        assert (
            isinstance(result, ValueError)
            if start <= 13 < start + rounds
            else result == start + rounds
        )
    assert len(batches) == 4
    assert all(len(set(batch)) == len(batch) for batch in batches)


@pytest.mark.parametrize("fault", [ZeroDivisionError, KeyboardInterrupt, None])
def test_a_failed_batch_hangs_no_caller_and_the_next_one_works(fault):
    def work(texts):
        if "bad" not in texts:
            yield [(text, len(text)) for text in texts]
        elif fault:
            raise fault

    batcher = Batcher(work)

    async def length(text):
        return await batcher.submit(text)

    with pytest.raises(fault or RuntimeError):
        loop.run(length("bad"))
    assert loop.run(length("good")) == 4


def test_it_can_be_run_from_inside_another_loop():
    async def outer():
        return loop.run(asyncio.sleep(0, "inner"))

    assert asyncio.run(outer()) == "inner"


class Item:
    error, is_served = None, False

    def __init__(self, size):
        self.size = size

    @property
    def done(self):
        return self.is_served or self.error is not None


def budget_of(tokens, padded=True, free=lambda: None):
    budget = Budget(padded, free)
    budget.limit = tokens
    return budget


def served(items):
    for item in items:
        item.is_served = True
    return items


@pytest.mark.parametrize("seed", range(20))
def test_a_budget_serves_each_item_once_within_memory(seed):
    rng = random.Random(seed)
    items, memory = [Item(rng.randint(1, 120)) for _ in range(80)], rng.randint(50, 900)

    def work(take):
        batch = take()
        assert [it.size for it in batch] == sorted((it.size for it in batch), reverse=True)
        assert len(batch) <= 1 or len(batch) * batch[0].size <= 1000
        if len(batch) > 1:
            yield served(batch[-1:])
        if batch and len(batch) * batch[0].size > memory:
            raise MemoryError
        yield served(batch[:-1] or batch)

    found = [item for some in budget_of(1000).run(items, work) for item in some]
    assert sorted(map(id, found)) == sorted(map(id, items))
    assert all(not item.error or item.size > memory for item in found)


@pytest.mark.parametrize("seed", range(10))
def test_a_refilled_batch_stays_within_its_budget_and_seldom_runs_low(seed):
    rng = random.Random(seed)
    early, late = ([Item(rng.randint(20, 60)) for _ in range(100)] for _ in range(2))
    coming, sizes = list(late), []

    def work(take):
        live = []
        while live := live + take():
            sizes.append(sum(it.size for it in live))
            yield served([live.pop(rng.randrange(len(live)))])

    steps = budget_of(1000, padded=False).run(early, work, lambda: coming and [coming.pop()])
    assert sorted(id(it) for some in steps for it in some) == sorted(map(id, early + late))
    assert max(sizes) <= 1000
    assert min(sizes[:160]) > 550


def test_a_halved_budget_frees_what_was_kept_and_recovers():
    freed, failures = [], [MemoryError]
    budget = budget_of(1000, free=lambda: freed.append(1))

    def work(take):
        batch = take()
        if failures:
            raise failures.pop()
        yield served(batch)

    tokens = []
    for _ in range(6):
        list(budget.run([Item(100) for _ in range(10)], work))
        tokens.append(budget.tokens)
    assert (freed, tokens[0], tokens[-1]) == ([1], 500, 1000)


def test_a_batch_takes_in_arrivals_and_hears_of_withdrawals():
    seen = []

    def work(texts):
        yield [("first", 1)]
        seen.extend([texts, batcher.arrivals(), batcher.withdrawals()])
        yield [("late", 2), ("slow", 3)]

    batcher = Batcher(work)

    async def ask():
        slow, unwanted = batcher.submit("slow"), batcher.submit("unwanted")
        await batcher.submit("first")
        unwanted.cancel()
        return await asyncio.gather(batcher.submit("late"), batcher.submit("slow"), slow)

    assert loop.run(ask()) == [2, 3, 3]
    assert seen == [["slow", "unwanted", "first"], ["late"], ["unwanted"]]


@pytest.mark.parametrize(("is_light", "waits"), [(True, False), (False, True)])
def test_only_a_light_batcher_runs_between_the_steps_of_another(is_light, waits):
    order = []

    def slowly(numbers):
        for number in numbers:
            order.append(number)
            yield [(number, number)]

    long, other = Batcher(slowly), Batcher(slowly, is_light)

    async def ask(number):
        await long.submit(number)
        await (other.submit("other") if not number else asyncio.sleep(0))

    together(map(ask, range(40)))
    assert (order[-1] == "other") == waits
