"""Chooses a model's settings by particle swarm and cross-validation, and fits it.

The ranges are our own, since Hakkoum and Idri give none. Balancing and encoding are fitted again
inside each fold, so that only real rows are scored. That holds under the preset `paper` too,
although the paper seems to balance before cross-validation.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor

from whycheck._arrays import Floats, Labels, is_quantity, standard_scores
from whycheck.fitting.balancing import TrainingSet
from whycheck.fitting.families import Family
from whycheck.fitting.svm import CalibratedSvm, calibrated, fit_svm
from whycheck.fitting.training import fit_perceptron
from whycheck.models.model import Model
from whycheck.models.network import NetworkModel
from whycheck.parsing.estimator import as_model
from whycheck.parsing.libraries.sklearn_native import margins
from whycheck.plugins.calls import fitted_quietly
from whycheck.plugins.specs import seeded

_COMPILED_SETTINGS: dict[str, tuple[type, ...]] = {
    "hidden_layer_sizes": (int,),
    "max_iter": (int,),
    "alpha": (int, float),
    "learning_rate_init": (int, float),
}

# Clerc and Kennedy's constriction, under which a swarm settles without a speed limit.
_INERTIA, _PULL = 0.7298, 1.49618


class Range(NamedTuple):
    low: float
    high: float
    whole: bool = False

    def at(self, share: float) -> float:
        """Return the value at that share of the range, to the three digits that are reported."""
        value = self.low * (self.high / self.low) ** float(share)
        return round(value) if self.whole else float(f"{value:.3g}")


Space = dict[str, Range]

_LEARNING_RATE, _DEPTH = Range(0.02, 0.4), Range(2, 8, whole=True)
_LEAVES, _ROWS_IN_A_LEAF = Range(4, 64, whole=True), Range(2, 50, whole=True)

SPACES: dict[str, Space] = {
    "mlp": {
        "hidden_layer_sizes": Range(4, 64, whole=True),
        "alpha": Range(1e-4, 10),
        "learning_rate_init": Range(1e-3, 0.1),
    },
    "svm": {"C": Range(1e-2, 1e3), "gamma": Range(1e-3, 1)},
    "logistic": {"C": Range(1e-3, 1e3)},
    "forest": {"min_samples_leaf": Range(1, 30, whole=True), "max_features": Range(0.03, 0.5)},
    "boosting": {
        "learning_rate": _LEARNING_RATE,
        "max_leaf_nodes": _LEAVES,
        "min_samples_leaf": _ROWS_IN_A_LEAF,
    },
    "lightgbm": {
        "learning_rate": _LEARNING_RATE,
        "num_leaves": _LEAVES,
        "min_child_samples": _ROWS_IN_A_LEAF,
    },
    "xgboost": {
        "learning_rate": _LEARNING_RATE,
        "max_depth": _DEPTH,
        "min_child_weight": Range(0.1, 10),
    },
    "catboost": {"learning_rate": _LEARNING_RATE, "depth": _DEPTH, "l2_leaf_reg": Range(1, 30)},
}
_REGRESSOR_SPACES = SPACES | {
    # On a noisy quantity, a larger C only makes each fit take seconds.
    "svm": SPACES["svm"] | {"C": Range(1e-2, 1e2)},
    "logistic": {"alpha": Range(1e-3, 1e3)},
    "forest": SPACES["forest"] | {"max_features": Range(0.1, 1)},
}


def space_of(family: Family) -> Space:
    """Return what is left to tune, once the user's own settings are taken out."""
    is_regression = family.name in SPACES and is_regressor(family.prototype)
    space = (_REGRESSOR_SPACES if is_regression else SPACES).get(family.name, {})
    return {name: span for name, span in space.items() if name not in family.settings}


def settings_at(space: Space, point: Floats) -> dict[str, float]:
    return {name: span.at(share) for (name, span), share in zip(space.items(), point, strict=True)}


class TuningFold(NamedTuple):
    """Balanced and encoded once, for every particle."""

    training: TrainingSet
    inputs: Floats
    """The held-out rows, all of them real."""
    labels: Labels


def tune(
    family: Family,
    folds: Sequence[TuningFold],
    score: Callable[[Labels, Floats], float],
    particles: int,
    steps: int,
    seed: int,
) -> tuple[dict[str, float], float]:
    """Find the best settings, and their score on the held-out rows of all folds together.

    `score` is given those rows' labels and the model's outputs.
    """
    space = space_of(family)
    labels = np.concatenate([fold.labels for fold in folds])

    def cross_validated(point: Floats) -> float:
        settings = settings_at(space, point)
        return score(labels, np.concatenate([_predict(family, f, seed, settings) for f in folds]))

    rng = np.random.default_rng(seed)
    point, best = maximise(cross_validated, len(space), particles, steps, rng)
    return settings_at(space, point), best


def fit_model(
    family: Family, training: TrainingSet, seed: int, tuned: Mapping[str, Any], *, read: bool = True
) -> Model:
    (encoding, inputs, labels), settings = training, {**tuned, **family.settings}
    is_compiled = family.name == "mlp" and all(
        type(value) in _COMPILED_SETTINGS.get(name, ()) and value > 0
        for name, value in settings.items()
    )
    if not is_compiled and family.name != "svm":
        return family.fit(training, seed, read=read, **tuned)
    if is_quantity(labels):
        targets = standard_scores(labels)
        if is_compiled:
            standard = fit_perceptron(inputs, targets, seed, **settings).logits
        else:
            unfitted = seeded(family.prototype, seed).set_params(**settings)
            standard = partial(margins, fitted_quietly(unfitted, inputs, targets, seed))
        return as_model(_InUnits(standard, labels.mean(), labels.std()), encoding, 0, read=False)
    if is_compiled:
        return NetworkModel.of(fit_perceptron(inputs, labels, seed, **settings), encoding)
    return calibrated(_uncalibrated_svm(family, training, seed, tuned), inputs, labels)


class _InUnits(NamedTuple):
    """A regressor of the standardised target, which predicts in the target's own units."""

    standard: Callable[[Floats], Floats]
    mean: float
    spread: float

    def predict(self, inputs: Floats) -> Floats:
        return self.mean + self.spread * self.standard(inputs)


def _predict(family: Family, fold: TuningFold, seed: int, tuned: Mapping[str, Any]) -> Floats:
    if family.name == "svm" and not is_quantity(fold.labels):
        # Calibration changes no class, and would take five more fits.
        return _uncalibrated_svm(family, fold.training, seed, tuned).at_inputs(fold.inputs)
    return fit_model(family, fold.training, seed, tuned, read=False).at_inputs(fold.inputs)


def _uncalibrated_svm(
    family: Family, training: TrainingSet, seed: int, tuned: Mapping[str, Any]
) -> CalibratedSvm:
    unfitted = seeded(family.prototype, seed).set_params(**tuned, **family.settings)
    return fit_svm(unfitted, *training)


def maximise(
    score: Callable[[Floats], float],
    dimensions: int,
    particles: int,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Floats, float]:
    """Find the best point and its score. Particles are scored at the start and after each step."""
    # A Latin hypercube, so that even a few particles span every range.
    strata = rng.permuted(np.tile(np.arange(particles), (dimensions, 1)), axis=1).T
    positions = (strata + rng.random(strata.shape)) / particles
    velocities = (rng.random(positions.shape) - positions) / 2
    best, best_scores = positions.copy(), np.array([score(point) for point in positions])
    for _ in range(steps):
        own, shared = _PULL * rng.random((2, *positions.shape))
        leader = best[best_scores.argmax()]
        velocities = (
            _INERTIA * velocities + own * (best - positions) + shared * (leader - positions)
        )
        moved = positions + velocities
        positions = moved.clip(0, 1)
        # Bouncing back keeps a particle from spending its few steps on one point of a wall.
        velocities[moved != positions] *= -0.5
        scores = np.array([score(point) for point in positions])
        improved = scores > best_scores
        best[improved], best_scores[improved] = positions[improved], scores[improved]
    return best[best_scores.argmax()], float(best_scores.max())
