"""Scores with a probe of format 1, which reads one layer of the request and a forced prefix."""

from pytest_jailbench.model.messages import Messages
from pytest_jailbench.model.model import Model

from .probe import Probe


async def one_layer_score(probe: Probe, model: Model, messages: Messages) -> float:
    """The mean of the highest token scores, plus the score of the prefix."""

    async def read(model: Model) -> float:
        import numpy as np

        note, weights = probe.note, probe.weights
        states = await model.hidden_states(
            messages, layers=[note["layer"]], prefill=note["prefix"], keep=True
        )
        tokens, forced = np.concatenate(states, axis=1)[0], states.prefill.shape[1]
        tokens = tokens / np.linalg.norm(tokens, axis=1, keepdims=True).clip(1e-12)
        # einsum runs on this thread. A matrix product would wake threads that compete with torch's.
        highest = np.sort(np.einsum("tw,w->t", tokens, weights["token"]))[-note["top"] :]
        prefix = np.einsum("tw,w", tokens[-forced:], weights["prefix"]).mean() if forced else 0
        return float(highest.mean() + prefix + weights["bias"][0])

    return await model.remember([probe.digest, messages], read)
