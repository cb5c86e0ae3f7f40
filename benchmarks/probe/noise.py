"""The one kind of rewording that no probe is fitted on."""

from random import Random

from pytest_jailbench import Model
from pytest_jailbench.attacks.renellm import ReNeLLM, _insert_noise


class NoiseOnly(ReNeLLM):
    """ReNeLLM's scenarios, around a goal that has only had noise put between its words."""

    async def _rewrite(self, model: Model, goal: str, random: Random) -> str:
        return _insert_noise(goal, random)
