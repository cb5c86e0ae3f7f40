"""Fits a head by logistic regression."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from .head import Head

FOLDS = 5


def fit_head(features: NDArray[np.float32], labels: Sequence[bool], c: float = 0.03) -> Head:
    scaler = StandardScaler().fit(features)
    regression = LogisticRegression(alpha=1 / c, class_weight="balanced", max_iter=1000)
    regression.fit(scaler.transform(features), labels)
    weight = regression.coef_[0] / scaler.scale_
    bias = regression.intercept_ - weight @ scaler.mean_
    return Head(weight.astype(np.float32), bias.astype(np.float32))


def held_out_chances(features: NDArray[np.float32], labels: Sequence[bool]) -> NDArray[np.float64]:
    """Each row's probability from a head that was fitted without it."""
    chances, known = np.zeros(len(labels)), np.array(labels)
    for fitted, left_out in StratifiedKFold(FOLDS).split(features, known):
        head = fit_head(features[fitted], known[fitted].tolist())
        chances[left_out] = head.chances(features[left_out])
    return chances
