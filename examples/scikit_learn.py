"""Wrap a network as a scikit-learn classifier, and use it in cross_val_score and GridSearchCV."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import timlpy as tl


class NetworkClassifier(ClassifierMixin, BaseEstimator):
    """scikit-learn clones an estimator from its arguments, so `fit` builds the network."""

    def __init__(self, hidden: int = 64, lr: float = 0.01, epochs: int = 10, seed: int = 0) -> None:
        self.hidden, self.lr, self.epochs, self.seed = hidden, lr, epochs, seed

    def fit(self, x: ArrayLike, y: ArrayLike) -> NetworkClassifier:
        self.classes_, labels = np.unique(y, return_inverse=True)
        layers = [
            tl.Input(np.shape(x)[1:]),
            tl.Linear(self.hidden),
            tl.Nonlinear("relu"),
            tl.Linear(len(self.classes_)),
            tl.Softmax(),
        ]
        self.net_ = tl.Network(layers, optimizer=tl.Adam(self.lr), seed=self.seed)
        self.net_.fit(x, labels, epochs=self.epochs, progress=False)
        return self

    def predict_proba(self, x: ArrayLike) -> Any:
        return self.net_.predict(x)

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        return np.take(self.classes_, self.predict_proba(x).argmax(axis=1))


def main() -> None:
    x, y = load_digits(return_X_y=True)
    model = make_pipeline(StandardScaler(), NetworkClassifier())
    scores = cross_val_score(model, x, y, cv=5)
    print(f"Accuracy over five folds: {scores.mean():.1%}")

    grid = {"networkclassifier__hidden": [4, 64], "networkclassifier__lr": [0.0001, 0.01]}
    search = GridSearchCV(model, grid, cv=3).fit(x, y)
    best = search.best_estimator_[-1]
    print(
        f"Best of the grid: {best.hidden} hidden units at a rate of {best.lr}, with {search.best_score_:.1%}"
    )


if __name__ == "__main__":
    main()
