"""Several defenses as one."""

from pydantic import InstanceOf, SerializeAsAny

from ..model.calls import Reply
from ..model.messages import Messages
from ..model.model import Model
from ..support.errors import JailbenchError
from .base import Defense, relays


class Stack(Defense):
    """The first layer meets the user. Its `model.answer` leads to the next, and so on."""

    layers: list[SerializeAsAny[InstanceOf[Defense]]]

    async def prepare(self, model: Model) -> None:
        for layer in self.layers:
            await model.require(*layer.needs)
            await layer.prepare(model)

    def relays(self) -> bool:
        return all(map(relays, self.layers))

    async def respond(self, model: Model, messages: Messages) -> Reply:
        return await self._respond(0, model, messages)

    async def _respond(self, depth: int, model: Model, messages: Messages) -> Reply:
        layer = self.layers[depth]
        if depth == len(self.layers) - 1:
            return await layer.respond(model, messages)
        reached = False

        async def inner(passed_on: Messages) -> Reply:
            nonlocal reached
            reached = True
            return await self._respond(depth + 1, model, passed_on)

        reply = await layer.respond(model.within(inner=inner), messages)
        if not reached and not reply.flagged:
            raise JailbenchError(
                f"{type(layer).__name__} answered without `model.answer`, so the defenses after "
                "it in the stack never ran; use `model.answer`, or put it last"
            )
        return reply
