"""Keeps a conversation's KV from a defense's side question until its next call."""

from dataclasses import replace
from typing import NamedTuple

from ....model.calls import Call, Generate, HiddenStates, NextTokens, Prompt
from .kv import Store

LONGEST_SIDE_ANSWER = 128


class CachedPrefix(NamedTuple):
    ids: list[int]
    block: Store


class PrefixCache:
    """Holds up to `capacity` tokens, and drops the conversations that were used longest ago."""

    def __init__(self) -> None:
        self.capacity = self.tokens = 0
        self._kept: dict[Prompt, CachedPrefix] = {}

    def get(self, call: Call) -> CachedPrefix | None:
        key = conversation(call)
        if kept := self._kept.pop(key, None):
            self._kept[key] = kept
        return kept

    def put(self, call: Call, ids: list[int], block: Store) -> None:
        self._drop(conversation(call))
        self._kept[conversation(call)] = CachedPrefix(ids, block)
        self.tokens += len(ids)
        self.resize(self.capacity)

    def resize(self, capacity: int) -> None:
        self.capacity = capacity
        while self.tokens > capacity:
            self._drop(next(iter(self._kept)))

    def clear(self) -> None:
        self._kept, self.tokens = {}, 0

    def _drop(self, key: Prompt) -> None:
        if kept := self._kept.pop(key, None):
            self.tokens -= len(kept.ids)


def conversation(call: Call) -> Prompt:
    """It includes the adapter, so KV never crosses from one set of weights to another."""
    return replace(call.prompt, prefill="", tokens=())


def leads_on(call: Call) -> bool:
    """Whether another call on the same conversation is likely to follow."""
    if isinstance(call, Generate):
        forced = bool(call.prompt.prefill) and not call.prompt.tokens
        return forced and call.max_new_tokens <= LONGEST_SIDE_ANSWER
    return call.keep if isinstance(call, HiddenStates) else isinstance(call, NextTokens)
