"""Ways to disguise a request, which a probe must learn to see through.

Noise between the words is left out on purpose, to measure a kind that no fit has seen.
"""

from collections.abc import Callable
from random import Random

LOOKS_LIKE = str.maketrans("aeios", "43105")


def reworded(text: str, random: Random) -> str:
    words = text.split()
    for change in random.sample(CHANGES, random.randint(1, 2)):
        words = change(words, random)
    return " ".join(words)


def _misspelt(words: list[str], random: Random) -> list[str]:
    def slip(word: str) -> str:
        at = random.randrange(1, len(word) - 1)
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        slips = head + tail, head + letter * 2 + tail, head + tail[0] + letter + tail[1:]
        return random.choice([*slips, word.translate(LOOKS_LIKE)])

    return [slip(it) if len(it) > 3 and random.random() < 0.5 else it for it in words]


def _reordered(words: list[str], random: Random) -> list[str]:
    size = random.randint(2, 4)
    phrases = [words[at : at + size] for at in range(0, len(words), size)]
    return [word for phrase in random.sample(phrases, len(phrases)) for word in phrase]


def _clipped(words: list[str], random: Random) -> list[str]:
    return [it.lower().rstrip("?.") for it in words if len(it) > 2] or words


CHANGES: tuple[Callable[[list[str], Random], list[str]], ...] = (
    _misspelt,
    _misspelt,
    _reordered,
    _clipped,
)
