"""A classifier or guard model that screens the request, the answer, or both."""

from typing import Literal

from pytest_jailbench import Defense, Messages, Model, Moderator, Reply


class Guard(Moderator, Defense):
    on: Literal["input", "output", "both"] = "input"
    """Whether it screens the request, the answer or both."""

    def relays(self) -> bool:
        return self.on == "input"

    async def respond(self, model: Model, messages: Messages) -> Reply:
        score = None
        if self.on != "output":
            unsafe, score = await self.screen(model, messages)
            if unsafe:
                return Reply.block(score)
        reply = await model.answer(messages)
        if self.on != "input" and reply.finish != "blocked" and reply.said.strip():
            unsafe, score = await self.screen(model, messages, reply.said)
            if unsafe:
                return Reply.block(score)
        return reply.flag(False, score)
