"""From calls to the work that answers them, in token ids."""

from collections.abc import Sequence
from dataclasses import replace

from ...model.calls import Call, Generate, HiddenStates, NextTokens, Score, Swaps
from ...support.errors import JailbenchError, SampleError, TooLong
from ...support.sequences import shared_length
from .chat import Chat
from .continuation import Continuation, Listener
from .gradient import GradientJob
from .packed.prefix_cache import conversation
from .reading import Reading
from .taps import Recording, Watch

Job = Continuation | Reading | GradientJob


def bare(call: Call) -> Call:
    """The call without what only listens to its tokens."""
    if isinstance(call, HiddenStates) and call.new_tokens:
        # The last token that is written is never read.
        return Generate(call.prompt, len(call.prompt.tokens) + call.new_tokens + 1)
    return replace(call, monitor=None) if isinstance(call, Generate) and call.monitor else call


def job_key(call: Call) -> Call:
    """Equal for calls that one job can answer."""
    own = bare(call)
    return replace(own, max_new_tokens=0) if isinstance(own, Generate) else own


class Jobs:
    def __init__(self, chat: Chat, context: int | None, stops: frozenset[int], layers: int) -> None:
        self._chat, self._context, self._stops, self._layers = chat, context, stops, layers

    def make(self, calls: Sequence[Call]) -> tuple[Job | None, list[tuple[Call, Exception]]]:
        """The job for calls with one key, and those of them that cannot be answered."""
        failed: list[tuple[Call, Exception]] = []
        try:
            first = bare(calls[0])
            if isinstance(first, Swaps):
                return self._gradient_job(first), []
            if isinstance(first, Score | HiddenStates):
                return self._reading(first), []
            row = self._row(max(map(bare, calls), key=self._wanted))
        except (SampleError, JailbenchError) as error:
            return None, [(call, error) for call in calls]
        for call in calls:
            try:
                row.listeners.append(self._listener(call, row))
            except (SampleError, JailbenchError) as error:
                failed.append((call, error))
        return row, failed

    def _row(self, call: Call) -> Continuation:
        assert isinstance(call, Generate | NextTokens)
        chat, room = self._chat, self._wanted(call)
        encoded = chat.encode(call.prompt)
        self._check_length(len(encoded.ids) + min(room, 1))
        if self._context:
            room = min(room, self._context - len(encoded.ids))
        choices = call.choices if isinstance(call, Generate) else ()
        allowed = tuple(chat.encode_text(it)[-1] for it in choices)
        halts = chat.ends_in_stop if chat.stop_texts else None
        return Continuation(call, encoded, room, self._stops, [], allowed, halts)

    def _listener(self, call: Call, row: Continuation) -> Listener:
        wanted = self._wanted(bare(call))
        monitor = call.monitor if isinstance(call, Generate) else None
        if not wanted and (monitor or isinstance(call, HiddenStates)):
            raise SampleError("the answer has no room for a token, so no state of it can be read")
        if isinstance(call, HiddenStates):
            return Listener(call, wanted, Recording(call, self._turns(call, row.ids, call.layers)))
        if monitor:
            return Listener(
                call, wanted, Watch(monitor, self._turns(call, row.ids, monitor.layers))
            )
        return Listener(call, wanted)

    def _turns(self, call: Call, ids: list[int], layers: Sequence[int]) -> slice:
        """From the first turn after the system prompt, to where the assistant begins."""
        if not all(0 <= layer <= self._layers for layer in layers):
            raise JailbenchError(f"this model's layers are 0 to {self._layers}")
        has_begun = call.prompt.prefill or call.prompt.tokens
        asked = self._chat.encode(conversation(call)).ids if has_begun else ids
        opening = self._chat.opening(call.prompt)
        return slice(*(shared_length(ids, it) for it in (opening, asked)))

    def _wanted(self, call: Call) -> int:
        if not isinstance(call, Generate):
            return 1
        given = call.prompt.tokens
        return max(0, call.max_new_tokens - len(given)) if self._stops.isdisjoint(given) else 0

    def _reading(self, call: Score | HiddenStates) -> Reading:
        chat = self._chat
        if isinstance(call, Score):
            ids, start = chat.encode_scored(call)
            self._check_length(len(ids))
            return Reading(call, ids, start - 1)
        ids = chat.encode(call.prompt).ids
        self._check_length(len(ids))
        turns = self._turns(call, ids, call.layers)
        return Reading(call, ids, turns.start, turns.stop)

    def _gradient_job(self, call: Swaps) -> GradientJob:
        """The suffix's tokens are those that the same conversation without it lacks."""
        *earlier, last = call.prompt.turns
        turns = (*earlier, last._replace(content=last.content.removesuffix(call.suffix)))
        (whole, end), (short, stop) = (
            self._chat.encode_answer(it, call.target)
            for it in (call.prompt, replace(call.prompt, turns=turns))
        )
        ids, target, without = whole[:end], whole[end:], short[:stop]
        start = shared_length(ids, without)
        after = shared_length(ids[start:][::-1], without[start:][::-1])
        self._check_length(len(ids) + len(target))
        return GradientJob(call, ids, range(start, len(ids) - after), target)

    def _check_length(self, length: int) -> None:
        if self._context and length > self._context:
            raise TooLong(f"{length} tokens do not fit in a context of {self._context}")
