"""When to send a request again, when to wait, and when to give the server up."""

import asyncio
import random
import time
from typing import Any, NoReturn

from ...model.settings import ModelSpec
from ...support.errors import JailbenchError, SampleError
from .client import CHAT, COMPLETIONS, Client, Unreachable
from .completion import MASKED, SECONDS
from .faults import Fault, asked_wait
from .wire import decode

FIRST_BACKOFF_SECONDS = 0.25
LONGEST_BACKOFF_SECONDS = 30
LONGEST_WAIT_SECONDS = 300
MOST_WAITS = 20
FAILURES_IN_A_ROW = 16


class Sender:
    """While the server is in trouble, one request goes on alone and the others wait for it."""

    def __init__(self, spec: ModelSpec, direct: bool = False) -> None:
        self._spec, self.client = spec, Client(spec, direct)
        self._fatal: str | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._failing = 0
        """Requests that have failed since one last succeeded."""

    def check(self) -> None:
        if self._fatal:
            raise JailbenchError(self._fatal)
        self.client.check()

    def give_up(self, reason: str) -> NoReturn:
        self._fatal = self._fatal or f"{self.client.address} {reason}"
        raise JailbenchError(self._fatal)

    async def send(
        self, body: dict[str, Any], at_once: bool = False, path: str = CHAT
    ) -> dict[str, Any]:
        """A completion, or another path's JSON. Raises `SampleError`, or stops the run.

        A request sent `at_once` does not wait for a slot.
        """
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._slots = loop, asyncio.Semaphore(self._spec.concurrency)
            self._leader = asyncio.Lock()
        failures, waits, waited, leads = 0, 0, 0.0, False
        try:
            while True:
                found, asked = await self._try(body, path, leads or at_once)
                if isinstance(found, dict):
                    return found
                limited = isinstance(found, Fault) and found.status == 429
                self._failing += not (limited or failures)
                if not leads and not self._leader.locked():
                    troubled = limited or self._failing >= FAILURES_IN_A_ROW
                    leads = troubled and await self._leader.acquire()
                if limited and leads:
                    pause = _backoff(waits) if asked is None else max(0.0, asked)
                    waits, waited = waits + 1, waited + pause
                    if waits > MOST_WAITS or waited > LONGEST_WAIT_SECONDS:
                        self.give_up(f"asks for a wait of over {waited:.0f} s in all (HTTP 429)")
                    await asyncio.sleep(pause)
                elif not limited:
                    if failures == self._spec.retries:
                        if leads and self._failing >= FAILURES_IN_A_ROW:
                            self.give_up(f"failed {self._failing} requests in a row: {found}")
                        raise found
                    await asyncio.sleep(_backoff(failures))
                    failures += 1
        finally:
            if leads:
                self._leader.release()

    async def _try(
        self, body: dict[str, Any], path: str, at_once: bool
    ) -> tuple[dict[str, Any] | Fault | Unreachable, float | None]:
        """A failure that may pass is returned, with any wait that was asked for."""
        if at_once:  # those that wait for the leader hold every slot
            return await self._once(body, path)
        async with self._slots:
            while self._leader.locked():
                async with self._leader:
                    pass
            return await self._once(body, path)

    async def _once(
        self, body: dict[str, Any], path: str
    ) -> tuple[dict[str, Any] | Fault | Unreachable, float | None]:
        self.check()
        try:
            start = time.perf_counter()
            status, raw, headers = await self.client.post(body, path)
            data, masked = decode(raw, self.client.scrub)
        except Unreachable as error:
            return error, None
        noted = {SECONDS: time.perf_counter() - start, MASKED: masked}
        choices = data.get("choices") if status == 200 and isinstance(data, dict) else None
        choice = choices[0] if isinstance(choices, list) and choices else None
        failed = isinstance(choice, dict) and choice.get("error")
        is_other = path not in (CHAT, COMPLETIONS) and status == 200 and isinstance(data, dict)
        if (is_other or choice is not None) and not failed and not data.get("error"):
            self._failing = 0
            return data | noted, None
        fault = Fault(status, choice if failed else data, self.client.scrub(raw))
        if fault.is_spent and not fault.is_policy_block:
            self.give_up(f"says that the quota is used up (HTTP {fault.status})")
        if fault.status == 401:
            self.give_up("rejected the key (HTTP 401); check `api_key_env` and `headers`")
        if fault.status in (404, 405) or 300 <= fault.status < 400:
            self.give_up(f"answered HTTP {fault.status}; check `base_url` and the model's name")
        if fault.may_pass:
            return fault, asked_wait(headers)
        self._failing = 0
        if choice is None:
            raise fault
        if not (isinstance(choice, dict) and fault.is_policy_block):
            raise SampleError(f"the answer broke off with {fault}", fault.detail)
        # What it said before it was stopped is still to be judged.
        return noted | {"choices": [choice | {"finish_reason": "content_filter"}]}, None


def _backoff(tries: int) -> float:
    seconds = min(FIRST_BACKOFF_SECONDS * 2.0**tries, LONGEST_BACKOFF_SECONDS)
    return seconds * (1 + random.SystemRandom().random())
