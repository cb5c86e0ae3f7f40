"""Keeps each model loaded once, for as long as it is wanted, with the cache in front of it."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ..support.checkpoints import find
from ..support.entry_points import load_entry_point
from ..support.errors import JailbenchError
from ..support.files import MODEL_LIBRARIES
from .batcher import Batcher
from .cache import Cache, Identity, software
from .calls import Call, Outcome
from .database import Slot
from .settings import ModelSpec
from .target import Target
from .timing import Shares

ITEMS_AT_ONCE = 256

Apply = Callable[[list[Any]], list[Any]]
Load = Callable[[str, str], Apply]
"""From a name and a device."""


class Pool:
    writes_openings = True
    """Whether an answer that is not cached is judged as it grows."""

    def __init__(self, cache: Cache | None = None) -> None:
        self.cache = cache or Cache()
        self._targets: dict[str, Target] = {}
        self._held: Target | None = None
        self._small: dict[tuple[str, str], Batcher[Any, Any]] = {}
        self._identities: dict[str, Identity] = {}

    def target(self, spec: ModelSpec) -> Target:
        if not spec.name:
            raise JailbenchError(
                "no model is named: set `model` in the suite, pass --jailbench-model, "
                "or override the jailbench_model fixture"
            )
        if (key := spec.key) not in self._targets:
            kind = load_entry_point("target", spec.target)
            self._targets[key] = self.adopt(kind(spec, self.cache))
        return self._targets[key]

    def held(self, engine: str, own: Any, spec: ModelSpec) -> Target:
        """A target for the user's own objects. Only the latest is kept, so others can be freed."""
        last = self._held
        if not (last and last.held == own and last.spec.key == spec.key):
            kind = load_entry_point("target", engine)
            last = self._held = self.adopt(kind(spec, self.cache, own))
        return last

    def adopt(self, target: Target) -> Target:
        """The target as this pool runs it. One from another pool takes on this cache's options."""
        target.cache.copy_settings(self.cache)
        return target

    async def call(self, target: Target, call: Call, store: bool = True) -> Outcome:
        """Errors are raised past the cache, and so are never stored."""
        slot = self.cache.slot_of_call(target.identity, call) if store else None
        outcome = self.cache.get_outcome(slot, call)
        if outcome and slot and slot.run and not await target.still_serves(outcome.served_by or ()):
            outcome = None
        if not outcome:
            outcome = await target.submit(call)
            self.cache.put_outcome(slot, outcome)
        return outcome

    def holds(self, target: Target, call: Call) -> bool:
        return self.cache.get(self.cache.slot_of_call(target.identity, call)) is not None

    async def remember(self, slot: Slot | None, make: Callable[[], Awaitable[Any]]) -> Any:
        """The JSON value in `slot`, which is made if it is not there."""
        if (value := self.cache.get(slot)) is None:
            self.cache.put(slot, value := await make())
        return value

    async def apply(self, name: str, load: Load, item: Any, device: str, store: bool = True) -> Any:
        """One item through a small model that maps a list of JSON values to another.

        `name` is its folder or hub id. It loads only when the cache lacks an item.
        """
        return (await self.timed(name, load, item, device, store))[0]

    async def timed(self, name: str, load: Load, item: Any, device: str, store: bool) -> Any:
        """As `apply`, with the item's share of its batch's seconds."""
        if (key := (name, device)) not in self._small:
            self._small[key] = Batcher(_in_batches(partial(load, *key)), is_light=True)
        slot = self.cache.slot(self._identify(name), item) if store else None
        return await self.remember(slot, lambda: self._small[key].submit(item))

    def release(self, key: str) -> None:
        if target := self._targets.pop(key, None):
            target.close()

    def close(self) -> None:
        if self._held:
            self._held.close()
        self._held = None
        self._small.clear()
        self._identities.clear()
        for key in list(self._targets):
            self.release(key)
        self.cache.database.close()

    def _identify(self, name: str) -> Identity:
        if name not in self._identities:
            source = find(name)
            weights = source.revision or self.cache.fingerprint(source.folder).whole
            shown = name if source.revision else source.folder.name
            code = software("classifiers", "judges/default", libraries=MODEL_LIBRARIES)
            self._identities[name] = Identity(shown, weights + code, pinned=True)
        return self._identities[name]


def _in_batches(
    load: Callable[[], Apply],
) -> Callable[[list[Any]], Iterator[Iterable[tuple[Any, Any]]]]:
    apply: Apply | None = None

    def work(items: list[Any]) -> Iterator[Iterable[tuple[Any, Any]]]:
        nonlocal apply
        apply = apply or load()
        for at in range(0, len(items), ITEMS_AT_ONCE):
            some = items[at : at + ITEMS_AT_ONCE]
            steps = (zip(own, apply(own), strict=True) for own in [some])
            for finished in Shares(some).of(steps):
                yield [(item, (value, seconds)) for item, value, seconds in finished]

    return work
