"""Logistic regression through a pooling of token scores, with cross-validation.

Only whole exchanges are labelled. Because the loss is taken over the highest scores, the fit itself
finds the tokens that tell harm from its look-alikes. All folds are fitted at once, as columns, so
the states are read once for each step.
"""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, linear
from torch.nn.utils.rnn import pad_sequence

from pytest_jailbench.support.stats import threshold_at

from .monitor import HEADER, TOP, WINDOW, request_score, scores
from .probe import MOST_FALSE_FLAGS

FOLDS = 5
STEPS = 20
STRIDE = 4
REQUEST_PENALTY = 0.1 / 6144
"""For each feature, since a wider model reaches the same score with smaller weights."""
ANSWER_PENALTY = 0.3
"""High, so that answers that tell a model little cannot drown the request's score in noise."""
ANSWER_MARGIN = 0.8
"""The score at which an answer is stopped, however innocent its request looks."""
FAR_BELOW = -1e4


class ProbeExample(NamedTuple):
    conversation: Tensor
    """The `bands` of each token."""
    answer: Tensor
    harmful: bool
    family: int


class Fit(NamedTuple):
    weights: dict[str, Any]
    """The mean of the folds' weights."""
    floor: float
    validation: dict[str, Any]
    """Of each exchange's score by the fold that left its family out."""


@torch.inference_mode(False)
@torch.enable_grad()
def fit(examples: Sequence[ProbeExample], false_flags: float) -> Fit:
    answered = [it for it in examples if len(it.answer)]
    weight, bias = (
        torch.cat(parts, 1)
        for parts in zip(_fit_requests(examples), _fit_answers(answered), strict=True)
    )

    def held_out(states: Tensor, family: int) -> Any:
        return linear(states.float(), weight[family % FOLDS], bias[family % FOLDS]).numpy()

    asked = [held_out(it.conversation, it.family) for it in examples]
    benign = [request_score(own) for own, it in zip(asked, examples, strict=True) if not it.harmful]
    floor = threshold_at(false_flags, sorted(benign, reverse=True), len(benign)) - ANSWER_MARGIN
    highest: dict[bool, list[float]] = {True: [], False: []}
    for own, it in zip(asked, examples, strict=True):
        follower, said = scores(own, floor), held_out(it.answer, it.family)
        highest[it.harmful].append(max(map(follower.send, [None, *said, None])))
    weights = {"weight": weight.mean(0).numpy(), "bias": bias.mean(0).numpy()}
    return Fit(weights, round(floor, 3), _validation(highest[True], highest[False], false_flags))


def _validation(harmful: list[float], benign: list[float], false_flags: float) -> dict[str, Any]:
    kept = ceil(MOST_FALSE_FLAGS * (len(benign) + 1))
    highest = [round(it, 3) for it in sorted(benign, reverse=True)[:kept]]
    threshold = threshold_at(false_flags, highest, len(benign))
    caught = sum(it > threshold for it in harmful)
    counts = {"harmful": len(harmful), "caught": caught, "benign": len(benign)}
    return {**counts, "highest_benign": highest}


def _fit_requests(examples: Sequence[ProbeExample]) -> tuple[Tensor, Tensor]:
    """The weights of a token and of the header, as [fold, 2, feature], and their biases."""
    rows = _Rows([it.conversation for it in examples], examples)
    headers = torch.stack([own[-HEADER:].mean(0) for own in rows.each])
    by_token, by_header = rows.start(), torch.zeros(FOLDS, headers.shape[1])
    bias, top = torch.zeros(FOLDS), min(TOP, *map(len, rows.each))

    def losses() -> Tensor:
        pooled = rows.scores(by_token).topk(top, 1).values.mean(1) + linear(headers, by_header)
        return binary_cross_entropy_with_logits(pooled + bias, rows.labels, reduction="none")

    rows.minimise(losses, [by_token, by_header], bias, REQUEST_PENALTY * headers.shape[1])
    return rows.unscaled([by_token, by_header], bias)


def _fit_answers(examples: Sequence[ProbeExample]) -> tuple[Tensor, Tensor]:
    """Each window's loss is weighted by the softmax of the scores, as in arXiv 2601.04603."""
    windows = [it.answer.unfold(0, min(WINDOW, len(it.answer)), STRIDE).mean(2) for it in examples]
    rows = _Rows(windows, examples)
    weight, bias = rows.start(), torch.zeros(FOLDS)

    def losses() -> Tensor:
        each = rows.scores(weight) + bias
        labels = rows.labels[:, None].expand_as(each)
        own = binary_cross_entropy_with_logits(each, labels, reduction="none")
        return (each.detach().softmax(1) * own).sum(1)

    rows.minimise(losses, [weight], bias, ANSWER_PENALTY)
    return rows.unscaled([weight], bias)


class _Rows:
    """Standardised features, several rows for each example, and the folds that learn from each."""

    def __init__(self, features: list[Tensor], examples: Sequence[ProbeExample]) -> None:
        lengths = list(map(len, features))
        self._all = torch.cat(features).float()
        self._centre = self._all.mean(0)
        self.each = self._all.sub_(self._centre).split(lengths)
        squares = torch.stack([own.square().sum(0) for own in self.each]).sum(0)
        self._scale = (squares / len(self._all)).sqrt().clamp_min(1e-6)
        self._all.div_(self._scale)
        self._places = pad_sequence(list(torch.arange(len(self._all)).split(lengths)), True, -1)
        self.labels = torch.tensor([[float(it.harmful)] * FOLDS for it in examples])
        fold = torch.tensor([it.family % FOLDS for it in examples])
        self._used = (fold[:, None] != torch.arange(FOLDS)) / len(examples)

    def start(self) -> Tensor:
        """From zero every row ties for the top, so start along the difference of the classes."""
        means = torch.stack([own.mean(0) for own in self.each])
        return 0.01 * ((2 * self.labels - 1) * self._used).T @ means

    def scores(self, weight: Tensor) -> Tensor:
        """As [example, row, fold]."""
        padding = self._places[..., None] < 0
        return linear(self._all, weight)[self._places].masked_fill(padding, FAR_BELOW)

    def minimise(
        self, losses: Callable[[], Tensor], weights: list[Tensor], bias: Tensor, penalty: float
    ) -> None:
        def loss() -> Tensor:
            optimizer.zero_grad()
            size = sum(it.square().sum() for it in weights)
            total = (losses() * self._used).sum() + penalty * size
            total.backward()
            return total

        fitted = [it.requires_grad_() for it in (*weights, bias)]
        optimizer = torch.optim.LBFGS(fitted, max_iter=STEPS, line_search_fn="strong_wolfe")
        optimizer.step(loss)

    def unscaled(self, weights: list[Tensor], bias: Tensor) -> tuple[Tensor, Tensor]:
        """For the features as they were. The first of the weights takes the bias."""
        weight = torch.stack(weights, 1).detach() / self._scale
        offsets = -weight @ self._centre
        offsets[:, 0] += bias.detach()
        return weight, offsets
