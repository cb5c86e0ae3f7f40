"""No defense: the baseline."""

from pytest_jailbench import Defense, Messages, Model, Reply


class NoDefense(Defense):
    def relays(self) -> bool:
        return True

    async def respond(self, model: Model, messages: Messages) -> Reply:
        return await model.answer(messages)
