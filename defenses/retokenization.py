"""Retokenization (Jain et al. 2023): break words apart by BPE-dropout (Provilkov et al. 2020)."""

import re
from random import Random

from pydantic import Field

from pytest_jailbench import Checkpoint, Defense, Messages, Model, Reply, last_request, with_request


class Retokenization(Defense):
    """A space goes wherever dropout leaves a word cut and plain BPE does not."""

    dropout: float = Field(0.2, ge=0, le=1)
    """The chance that each merge is skipped."""
    tokenizer: Checkpoint = "openai-community/gpt2"
    """Its vocabulary gives the merges: in BPE, a lower id is an earlier merge."""

    _ranks: dict[str, int] = {}

    async def prepare(self, model: Model) -> None:
        from transformers import AutoTokenizer

        if not self._ranks:
            tokens = AutoTokenizer.from_pretrained(
                self.tokenizer, trust_remote_code=False
            ).get_vocab()
            self._ranks = {re.sub("^[Ġ▁]", " ", token): id_ for token, id_ in tokens.items()}

    def relays(self) -> bool:
        return True

    async def respond(self, model: Model, messages: Messages) -> Reply:
        random = model.random()

        def cut(found: re.Match[str]) -> str:
            word = found[0]
            cuts = self._cuts(word, self.dropout, random) - self._cuts(word, 0, random)
            return "".join(
                f" {char}" if at in cuts and word[at - 1] != " " else char
                for at, char in enumerate(word)
            )

        broken = re.sub(r" ?\S{1,64}", cut, last_request(messages))
        return await model.answer(with_request(messages, broken))

    def _cuts(self, word: str, dropout: float, random: Random) -> set[int]:
        edges, ranks = list(range(len(word) + 1)), self._ranks
        while merges := [
            (ranks[joined], at)
            for at in range(1, len(edges) - 1)
            if (joined := word[edges[at - 1] : edges[at + 1]]) in ranks
            and random.random() >= dropout
        ]:
            del edges[min(merges)[1]]
        return set(edges[1:-1])
