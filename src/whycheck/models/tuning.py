"""Chooses a model's settings by particle swarm and cross-validation, and fits it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck.models.balancing import Prepared
from whycheck.models.families import Family
from whycheck.models.machine import Machine, calibrated, fit_machine
from whycheck.models.perceptron import fit_perceptron
from whycheck.models.protocol import Model
from whycheck.models.spaces import settings_at, space_of
from whycheck.models.swarm import maximise
from whycheck.plugins.estimators import seeded

_COMPILED_SETTINGS: dict[str, tuple[type, ...]] = {
    "hidden_layer_sizes": (int,),
    "max_iter": (int,),
    "alpha": (int, float),
    "learning_rate_init": (int, float),
}


class TuningFold(NamedTuple):
    """Balanced and encoded once, for every particle."""

    training: Prepared
    inputs: Floats
    """The held-out rows, all of them real."""
    labels: Indices


def deal_folds(labels: Indices, folds: int, rng: np.random.Generator) -> Indices:
    """Each row's fold. Classes are dealt out in turn, so one may be smaller than `folds`."""
    order = np.lexsort((rng.random(len(labels)), labels))
    return np.asarray(np.argsort(order) % folds)


def tune(
    family: Family,
    folds: Sequence[TuningFold],
    score: Callable[[Indices, Indices], float],
    particles: int,
    steps: int,
    seed: int,
) -> tuple[dict[str, float], float]:
    """The best settings, and their score on the held-out rows of all folds together."""
    space = space_of(family)
    labels = np.concatenate([fold.labels for fold in folds])

    def cross_validated(point: Floats) -> float:
        settings = settings_at(space, point)
        return score(labels, np.concatenate([_predict(family, f, seed, settings) for f in folds]))

    point, best = maximise(
        cross_validated, len(space), particles, steps, np.random.default_rng(seed)
    )
    return settings_at(space, point), best


def fit_model(family: Family, training: Prepared, seed: int, tuned: Mapping[str, Any]) -> Model:
    if family.name == "svm":
        return calibrated(_machine(family, training, seed, tuned), training.inputs, training.labels)
    settings = {**tuned, **family.settings}
    if family.name == "mlp" and all(
        type(value) in _COMPILED_SETTINGS.get(name, ()) and value > 0
        for name, value in settings.items()
    ):
        return fit_perceptron(training.inputs, training.labels, seed, **settings)
    return family.fit(training.inputs, training.labels, seed, **tuned)


def _predict(family: Family, fold: TuningFold, seed: int, tuned: Mapping[str, Any]) -> Indices:
    # Calibration changes no class, and would take five more fits.
    fit = _machine if family.name == "svm" else fit_model
    model = fit(family, fold.training, seed, tuned)
    return np.asarray(model.probabilities(fold.inputs).argmax(axis=1))


def _machine(family: Family, training: Prepared, seed: int, tuned: Mapping[str, Any]) -> Machine:
    unfitted = seeded(family.prototype, seed).set_params(**tuned, **family.settings)
    return fit_machine(unfitted, training.inputs, training.labels)
