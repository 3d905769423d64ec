"""Runs shap, shapiq, lime and captum as explainers: for whole attributes, or at their defaults.

You must install these libraries yourself. Each row is seeded by its values, so it gets the same
answer in any batch. The settings named below are passed on, as in `lime.tabular(num_samples=500)`.
Others are refused, because the libraries silently ignore some.

`output` is as above, and `background` is the size of a simple random sample. With `defaults=True`,
where it is offered, the library is called as in its own examples.
"""

import inspect
import logging
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any, get_args

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from whycheck._arrays import Codes, Floats
from whycheck._errors import (
    InputError,
    NotSupported,
    listed,
    require_package,
    shortened,
    suggestion,
)
from whycheck.explainers.base import Attributions, Traits
from whycheck.explainers.shapley_sampling import usual_budget
from whycheck.games.background import Background
from whycheck.games.case import CENTRES, SAMPLED_ROWS, Case
from whycheck.games.game import worth_of
from whycheck.models.model import Output
from whycheck.models.network import Network
from whycheck.plugins.host import seeded_globals
from whycheck.plugins.specs import labelled

_Settings = Mapping[str, Any]
_LibraryCall = Callable[[Case, _Settings], Attributions]


@dataclass(frozen=True, eq=False)
class Adapter:
    name: str
    method: _LibraryCall
    settings: _Settings
    traits: Traits

    @property
    def label(self) -> str:
        return labelled(self.name, {key: str(value) for key, value in self.settings.items()})

    def fingerprint(self) -> str:
        return version(self.traits.package)

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        # First, so that torch's generator is there to be seeded.
        import_module(self.traits.package)
        with seeded_globals(int(rng.integers(2**31))), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # shap logs its advice against a large background for every batch.
            logger = logging.getLogger(self.traits.package)
            was_disabled, logger.disabled = logger.disabled, True
            try:
                return self.method(case, self.settings)
            finally:
                logger.disabled = was_disabled


def _among(settings: _Settings, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in names}


def _training_inputs(case: Case) -> Floats:
    return case.queries.encoding.transform(case.unweighted)


def _random_rows(case: Case, size: int) -> Background:
    """Draw a simple random sample of the background, as a library's user would."""
    rows = np.random.default_rng(case.seed).permutation(case.unweighted)[:size]
    is_whole = len(rows) == len(case.unweighted)
    return Background(rows, np.full(len(rows), 1 / len(rows)), "whole" if is_whole else "sample")


def _row_by_row(case: Case, explain: Callable[[int, int], Floats]) -> Floats:
    """Call `explain(position, seed)` for each row, whose draws then depend on no other row."""
    # The adapter has seeded the legacy generator.
    rng, values = np.random.default_rng(np.random.randint(2**31)), []  # noqa: NPY002
    for position, seed in enumerate(case.row_seeds(rng)):
        with seeded_globals(seed):
            values.append(explain(position, seed))
    return np.vstack(values, dtype=np.float64)


# shap

_OF_KERNEL_CALL = ("gc_collect", "l1_reg", "nsamples", "silent")
_OF_SAMPLING_CALL = ("min_samples_per_feature", "nsamples")
_OF_TREE_EXPLAINER = ("feature_perturbation", "model_output")

# shap builds every mix of every background row, so it gets the whole of a small background only.
_MOST_KERNEL_ROWS, _USUAL_ROWS = 1_000, 100
_TOLERANCE = 1e-3


def _shap_kernel(case: Case, settings: _Settings) -> Attributions:
    """shap's KernelExplainer, over whole attributes and with no cut to ten features.

    It has no L1 penalty, and the background of `kernel_shap`, but never a whole one of over 1,000
    rows. With `defaults=True`, it gets encoded columns and 20 `shap.kmeans` centres.

    Settings: `link`, `nsamples`, `l1_reg`, `gc_collect`, `silent`, `output`, `background`.
    """
    shap, queries, link = import_module("shap"), case.queries, settings.get("link", "identity")
    if link == "logit" and case.model.outputs.kind != "probability":
        raise NotSupported("`link=logit` needs a model that gives probabilities")
    output = settings.get("output", "probability")
    asked, background = {"silent": True, **_among(settings, _OF_KERNEL_CALL)}, None
    if defaults := settings.get("defaults"):
        training, rows = _training_inputs(case), case.inputs
        summary = shap.kmeans(training, min(CENTRES, len(np.unique(training, axis=0))))
    else:
        size, rows = settings.get("background"), case.rows.astype(np.float64)
        background = _random_rows(case, size) if size else case.background()
        if not size and len(background.rows) > _MOST_KERNEL_ROWS:
            background = case.background(SAMPLED_ROWS)
        # The one form of background that shap takes with weights.
        names = [attribute.name for attribute in case.attributes]
        summary = import_module("shap.utils._legacy").DenseData(
            background.rows.astype(np.float64), names, None, background.weights.copy()
        )
        asked = {"l1_reg": False, "nsamples": usual_budget(rows.shape[1], background), **asked}

    def predict(x: Floats) -> Floats:
        return queries.at_inputs(x, output) if defaults else queries.at(x.astype(np.int32), output)

    explainer = shap.KernelExplainer(predict, summary, link=link)
    values = _row_by_row(
        case, lambda n, _: explainer.shap_values(rows[[n]], **asked)[0, :, case.targets[n]]
    )
    return Attributions(
        case.by_attribute(values) if defaults else values,
        base=np.asarray(explainer.expected_value)[case.targets],
        output="logit" if link == "logit" else None,
        background=background,
    )


def _shap_permutation(case: Case, settings: _Settings) -> Attributions:
    """shap's PermutationExplainer, over whole attributes.

    Settings: `max_evals`, `output`, and `background`, which is 100 by default.
    """
    shap, output = import_module("shap"), settings.get("output", "probability")
    background = _random_rows(case, settings.get("background", _USUAL_ROWS))
    masker = shap.maskers.Independent(background.rows.astype(np.float64), len(background.rows))
    # Without a seed, it would reseed NumPy from the system.
    seed = np.random.randint(2**31)  # noqa: NPY002
    explainer = shap.PermutationExplainer(
        lambda codes: case.queries.at(codes.astype(np.int32), output), masker, seed=seed
    )
    asked, base = _among(settings, ["max_evals"]), np.empty(len(case.rows))

    def explain(position: int, _: int) -> Floats:
        found = explainer(case.rows[[position]].astype(np.float64), silent=True, **asked)
        base[position] = found.base_values[0, case.targets[position]]
        return np.asarray(found.values[0, :, case.targets[position]])

    return Attributions(_row_by_row(case, explain), base=base, background=background)


def _shap_sampling(case: Case, settings: _Settings) -> Attributions:
    """shap's SamplingExplainer, over whole attributes and the whole background.

    Settings: `nsamples`, `min_samples_per_feature`, `output`.
    """
    output, training = settings.get("output", "probability"), case.unweighted

    def predict(codes: Floats) -> Floats:
        if case.user and np.array_equal(codes, training):
            # Like any other explainer, it pays for these once, and only where they count.
            case.training_outputs("probability")
            return case.training_outputs(output)[case.sampler.in_proportion]
        return case.queries.at(codes.astype(np.int32), output)

    explainer = import_module("shap").SamplingExplainer(predict, training.astype(np.float64))
    rows = case.rows.astype(np.float64)
    asked = {"silent": True, **_among(settings, _OF_SAMPLING_CALL)}
    values = _row_by_row(
        case, lambda n, _: explainer.shap_values(rows[n], **asked)[:, case.targets[n]]
    )
    return Attributions(values, base=explainer.expected_value[case.targets], background=case.whole)


def _shap_tree(case: Case, settings: _Settings) -> Attributions:
    """shap's TreeExplainer, on probabilities against training rows, checked against the model.

    It takes 100 random rows. With `defaults=True` its values are path-dependent. It also falls back
    on those, with a note, for native categories, sparse input or multiclass boosting. Under a log
    link, values are of the raw score. Its cell fails if they do not add up to the model's output.

    Settings: `approximate`, `feature_perturbation`, `model_output`.
    """
    estimator, inputs, _ = case.model.trees(case.rows)
    perturbation = settings.get("feature_perturbation", "auto")
    is_demanded = perturbation == "interventional"
    if not is_demanded and (settings.get("defaults") or perturbation == "tree_path_dependent"):
        return _by_tree_explainer(case, {}, settings)
    if not (obstacle := _obstacle_to_background(estimator, inputs, settings)):
        used = _random_rows(case, _USUAL_ROWS)
        unit = "probability" if case.model.outputs.kind == "probability" else "raw"
        given = {"data": case.model.trees(used.rows).inputs, "model_output": unit}
        # Boosting over several classes, for one, has no probability that is a sum over leaves.
        obstacle = "for this model"
        with suppress(Exception):
            found = _by_tree_explainer(case, given, settings)
            return replace(found, background=case.whole if used.kind == "whole" else used)
    if is_demanded:
        raise NotSupported(f"shap cannot use `feature_perturbation=interventional` {obstacle}")
    note = (
        f"shap cannot use the background {obstacle}, so it follows the trees' own paths, which "
        "compare a row with the rows that the model was trained on"
    )
    return replace(_by_tree_explainer(case, {}, settings), note=note)


def _obstacle_to_background(estimator: Any, inputs: Any, settings: _Settings) -> str:
    """The cases in which shap, given a background, crashes or may be wrong in silence."""
    if settings.get("approximate"):
        return "with `approximate`"
    if hasattr(inputs, "toarray"):
        return "with sparse input"
    if isinstance(inputs, pd.DataFrame) and any(inputs.dtypes == "category"):
        return "with native categories"
    if pd.notna(getattr(estimator, "missing", None)):
        return "where a number stands for missing"
    is_catboost = hasattr(estimator, "get_cat_feature_indices")
    if is_catboost and (estimator.get_cat_feature_indices() or len(estimator.classes_) > 2):
        return "with CatBoost's categories or several classes"
    return ""


def _by_tree_explainer(case: Case, given: dict[str, Any], settings: _Settings) -> Attributions:
    shap, (estimator, inputs, owners) = import_module("shap"), case.model.trees(case.rows)
    approximate = settings.get("approximate", False)
    try:
        explainer = shap.TreeExplainer(estimator, **given | _among(settings, _OF_TREE_EXPLAINER))
        found = explainer.shap_values(inputs, approximate=approximate, check_additivity=False)
    except (shap.utils._exceptions.InvalidModelError, NotImplementedError, AssertionError) as error:
        raise NotSupported(f"shap declines: {shortened(str(error).rstrip('.!'), 150)}") from None
    values = np.asarray(found, dtype=np.float64)
    base = np.atleast_1d(np.asarray(explainer.expected_value, dtype=np.float64))
    values = values.reshape(*values.shape[:2], -1)
    output = _output_of_sums(base + values.sum(axis=1), case)
    if np.abs(values[:, owners < 0]).max(initial=0) > 1e-9:
        raise NotSupported("it credits columns that cannot be traced to an attribute")
    if values.shape[2] == 1:
        values = np.concatenate([-values, values], axis=2)
        base = np.append(1 - base if output == "probability" else -base, base)
    by_column = values[np.arange(len(values)), :, case.targets]
    by_attribute = by_column @ (owners[:, None] == np.arange(len(case.attributes)))
    return Attributions(by_attribute, base=base[case.targets], output=output)


def _output_of_sums(sums: Floats, case: Case) -> Output:
    """Find which of the model's outputs the sums are, or fail if they are none."""
    expected = case.model.predict(case.rows)[:, -sums.shape[1] :]
    squashed = expit(sums) if sums.shape[1] == 1 else softmax(sums, axis=1)
    direct, through_logits = (np.abs(each - expected).max() for each in (sums, squashed))
    if min(direct, through_logits) <= _TOLERANCE * np.abs(expected).max(initial=1):
        return "logit" if through_logits < direct else "probability"
    with suppress(NotSupported):
        raw = case.model.predict(case.rows, "raw")[:, -sums.shape[1] :]
        if np.abs(sums - raw).max() <= _TOLERANCE * np.abs(raw).max(initial=1):
            return "raw"
    raise ValueError(
        "shap's values do not add up to the model's output: they miss it by up "
        f"to {min(direct, through_logits):.3g}. Either shap has misread the trees, or the "
        "model turns their sum into its output by a link that whycheck has not read"
    )


# shapiq


def _approximator(name: str) -> Any:
    """Find shapiq's estimator of Shapley values of that name."""
    kinds = import_module("shapiq.approximator").SV_APPROXIMATORS
    by_name = {f"shapiq.{kind.__name__}": kind for kind in kinds}
    if name not in by_name:
        raise InputError(f"there is no explainer `{shortened(name)}`. {suggestion(name, by_name)}")
    # shapiq leaves a placeholder for one whose extra is not installed.
    if inspect.isabstract(by_name[name]):
        raise InputError(f"`{name}` needs one of shapiq's own extras, which is not installed.")
    return by_name[name]


def _shapiq_settings(kind: Any) -> list[str]:
    """List the settings of an approximator that leave it an estimator of Shapley values."""
    taken = inspect.signature(kind).parameters
    fixed = {"n", "random_state", "kwargs", "index", "top_order", "sampling_weights"}
    # Without an `index`, the order is that of the game which it fits.
    fixed |= {"max_order"} if "index" in taken else set()
    return [each for each in taken if each not in fixed]


def _shapiq(kind: Any, case: Case, settings: _Settings) -> Attributions:
    """shapiq's approximator of Shapley values of that name, over whole attributes.

    The names are those in shapiq's `SV_APPROXIMATORS`, such as `KernelSHAP` and `SVARM`.

    Settings: `budget`, which defaults as `samples` of `kernel_shap` does; the class's own, such as
    `pairing_trick`; `output`; and `background`, which is 100 by default.
    """
    background = _random_rows(case, settings.get("background", _USUAL_ROWS))
    output, players = settings.get("output", "probability"), len(case.attributes)
    taken, base = inspect.signature(kind).parameters, np.empty(len(case.rows))
    given = _among({"index": "SV", "max_order": 1}, taken) if "index" in taken else {}
    given |= _among(settings, _shapiq_settings(kind))
    budget = settings.get("budget", min(2**players, usual_budget(players, background)))

    def explain(position: int, _: int) -> Floats:
        def worth(masks: Any) -> Floats:
            return worth_of(row, np.atleast_2d(masks).astype(bool), background, output).ravel()

        row = case.among(slice(position, position + 1))
        seed = np.random.randint(2**31)  # noqa: NPY002
        # shapiq's own games are worth 0 with no player.
        base[position] = worth(np.zeros(players)).item()
        approximator = kind(n=players, random_state=seed, **given)
        found = approximator.approximate(budget, lambda masks: worth(masks) - base[position])
        return np.array([found[(player,)] for player in range(players)])

    return Attributions(_row_by_row(case, explain), base=base, background=background)


# lime

_OF_LIME = (
    "discretize_continuous",
    "discretizer",
    "feature_selection",
    "kernel_width",
    "sample_around_instance",
    "verbose",
)
_OF_LIME_CALL = ("distance_metric", "num_features", "num_samples", "top_labels")


def _lime_tabular(case: Case, settings: _Settings) -> Attributions:
    """lime's LimeTabularExplainer, told which attributes are categories, and keeping them all.

    Unlike `lime`, it draws numbers from a truncated normal. With `defaults=True`, it gets encoded
    columns as numbers, and keeps ten.

    Settings: `num_samples`, `num_features`, `top_labels`, `kernel_width`, `distance_metric`,
    `feature_selection`, `discretize_continuous`, `discretizer`, `sample_around_instance`,
    `verbose`.
    """
    make, queries = import_module("lime.lime_tabular").LimeTabularExplainer, case.queries
    draws = np.random.RandomState()
    given, asked = _among(settings, _OF_LIME), _among(settings, _OF_LIME_CALL)
    if defaults := settings.get("defaults"):
        explainer, rows = make(_training_inputs(case), random_state=draws, **given), case.inputs
    else:
        categories = [n for n, attribute in enumerate(case.attributes) if not attribute.numeric]
        training, rows = _places(case, case.unweighted), _places(case, case.rows)
        explainer = make(training, categorical_features=categories, random_state=draws, **given)
        asked = {"num_features": rows.shape[1], **asked}

    def explain(position: int, seed: int) -> Floats:
        def predict(samples: Floats) -> Floats:
            if defaults:
                return queries.at_inputs(samples, "probability")
            is_own = samples == rows[position]
            return queries.at(np.where(is_own, case.rows[position], _nearest(case, samples)))

        draws.seed(seed)
        target, weights = int(case.targets[position]), np.zeros(rows.shape[1])
        found = explainer.explain_instance(rows[position], predict, labels=[target], **asked)
        for column, weight in found.local_exp[target]:
            weights[column] = weight
        return weights

    values = _row_by_row(case, explain)
    return Attributions(case.by_attribute(values) if defaults else values)


def _places(case: Case, rows: Codes) -> Floats:
    """Each value's rank among those of training, which gives a number the same quartiles.

    A number that training lacks lies between two ranks, and such a level after them all.
    """
    columns = []
    for attribute, seen, codes in zip(case.attributes, case.seen, rows.T, strict=True):
        ranks = np.searchsorted(seen, codes)
        novel = ranks - 0.5 if attribute.numeric else len(seen)
        columns.append(np.where(np.isin(codes, seen), ranks, novel))
    return np.column_stack(columns).astype(np.float64)


def _nearest(case: Case, places: Floats) -> Codes:
    """The training values at these ranks. lime draws a number's rank from a range."""
    ranks = np.rint(places).astype(np.int64).T
    by_attribute = zip(case.seen, ranks, strict=True)
    return np.column_stack([seen.take(each, mode="clip") for seen, each in by_attribute])


# captum

_PERTURBING = ("FeatureAblation", "KernelShap", "Lime", "ShapleyValueSampling", "ShapleyValues")
_NEED_LAYERS = ("DeepLift", "DeepLiftShap", "Deconvolution", "GuidedBackprop", "LRP")
_NEED_ROWS = ("DeepLiftShap", "GradientShap")
_PLAIN = ("InputXGradient", "IntegratedGradients", "Saliency")
CAPTUM_CLASSES = sorted({*_PERTURBING, *_NEED_LAYERS, *_NEED_ROWS, *_PLAIN})
_FROM_ZERO = set(CAPTUM_CLASSES) - {*_NEED_ROWS, "Deconvolution", "GuidedBackprop", "Saliency"}
_DRAW_FOR_EACH_ROW = ("GradientShap", "KernelShap", "Lime")
_OF_CAPTUM = ("eps", "multiply_by_inputs")
_OF_CAPTUM_CALL = (
    "abs",
    "baselines",
    "internal_batch_size",
    "method",
    "n_samples",
    "n_steps",
    "perturbations_per_eval",
    "show_progress",
    "stdevs",
    "verbose",
)
_MOST_ENUMERATED = 8


def _captum_settings(name: str, given: dict[str, Any]) -> list[str]:
    """The settings of a captum class that may be passed on.

    Those are the ones that leave one value a cell, and any that is given at its default.
    """
    method = getattr(import_module("captum.attr"), name)
    taken = inspect.signature(method).parameters | inspect.signature(method.attribute).parameters
    return [
        each
        for each, parameter in taken.items()
        if each in (*_OF_CAPTUM, *_OF_CAPTUM_CALL)
        or (each in given and given[each] == parameter.default)
    ]


def _captum(name: str, case: Case, settings: _Settings) -> Attributions:
    """captum's class of that name, on the predicted class's logit, with columns grouped.

    The classes are `Saliency`, `InputXGradient`, `IntegratedGradients`, `DeepLift`, `DeepLiftShap`,
    `GradientShap`, `LRP`, `GuidedBackprop`, `Deconvolution`, `FeatureAblation`,
    `ShapleyValueSampling`, `ShapleyValues`, `KernelShap` and `Lime`. With `defaults=True`, there is
    no `feature_mask`.

    Settings, where the class has them: `baselines` (one number for every column), `n_steps`,
    `method`, `n_samples`, `stdevs`, `eps`, `abs`, `multiply_by_inputs`, `internal_batch_size`,
    `perturbations_per_eval`, `show_progress`, `verbose`; and any other at its default.
    """
    torch, encoding = import_module("torch"), case.queries.encoding
    make = getattr(import_module("captum.attr"), name)
    method = make(_forward(name, case), **_among(settings, _OF_CAPTUM))
    given = _among(settings, _OF_CAPTUM_CALL)
    takes_groups = "feature_mask" in inspect.signature(method.attribute).parameters
    if grouped := takes_groups and not settings.get("defaults"):
        given["feature_mask"] = torch.tensor(encoding.owners)[None]
    players = len(case.attributes if grouped else encoding.owners)
    if name == "ShapleyValues" and players > _MOST_ENUMERATED:
        raise NotSupported(f"it would visit every order of more than {_MOST_ENUMERATED} players")
    base = None
    if (baselines := _baselines(name, case, settings.get("baselines"))) is not None:
        given["baselines"] = torch.tensor(baselines)
        base = case.queries.at_inputs(baselines, "logit").mean(axis=0)[case.targets]

    def of_rows(chosen: slice) -> Floats:
        inputs = torch.tensor(case.inputs[chosen], requires_grad=name not in _PERTURBING)
        found = method.attribute(inputs, target=torch.tensor(case.targets[chosen]), **given)
        return np.asarray(found.detach().double().numpy())

    if name in _DRAW_FOR_EACH_ROW:
        values = _row_by_row(case, lambda n, _: of_rows(slice(n, n + 1)))
    else:
        values = of_rows(slice(None))
    # Every column of a group is given the group's whole value.
    shares = np.bincount(encoding.owners)[encoding.owners] if grouped else 1
    magnitudes = name == "Saliency" and settings.get("abs", True)
    return Attributions(case.by_attribute(values / shares), base=base, magnitudes=magnitudes)


def _baselines(name: str, case: Case, number: float | None) -> Floats | None:
    """The inputs that rows are compared with, unless they are captum's own zeros."""
    if number is not None:
        # DeepLiftShap wants more than one.
        return np.full((2 if name in _NEED_ROWS else 1, case.inputs.shape[1]), float(number))
    if name not in _NEED_ROWS:
        return None
    return case.queries.encoding.transform(_random_rows(case, _USUAL_ROWS).rows)


def _forward(name: str, case: Case) -> Any:
    torch, queries, model = import_module("torch"), case.queries, case.model
    if name in _PERTURBING:
        return lambda x: torch.tensor(queries.at_inputs(x.double().numpy(), "logit"))
    if name in _NEED_LAYERS or model.network:
        # Rebuilt with a module for each ReLU: captum overlooks a functional one in silence.
        module = sequential(model.require_network())
        module[0].register_forward_pre_hook(
            lambda _, arguments: queries.log.record_inputs(arguments[0].detach().numpy())
        )
        return module
    queries.gradient(case.inputs[:1], case.targets[:1])  # Declines a model without gradients.

    def forward(tensor: Any) -> Any:
        queries.log.record_inputs(tensor.detach().numpy())
        return model.torch_logits(tensor)

    return forward


def sequential(network: Network) -> Any:
    torch, layers = import_module("torch"), []
    for weights, biases in zip(network.weights, network.biases, strict=True):
        linear = torch.nn.Linear(*weights.shape, dtype=torch.float64)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)})
        layers += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


# The adapters by name

DESCRIPTIONS = {
    "shap.kernel": _shap_kernel.__doc__,
    "shap.permutation": _shap_permutation.__doc__,
    "shap.sampling": _shap_sampling.__doc__,
    "shap.tree": _shap_tree.__doc__,
    "shapiq.<approximator>": _shapiq.__doc__,
    "lime.tabular": _lime_tabular.__doc__,
    "captum.<Class>": _captum.__doc__,
}
_SHAP_TRAITS = Traits(package="shap", output="probability", additive=True)
_captum_traits = partial(Traits, package="captum", output="logit")
PEERS: dict[str, tuple[_LibraryCall, Traits]] = {
    "shap.kernel": (_shap_kernel, _SHAP_TRAITS),
    "shap.permutation": (_shap_permutation, _SHAP_TRAITS),
    "shap.sampling": (_shap_sampling, _SHAP_TRAITS),
    "shap.tree": (_shap_tree, replace(_SHAP_TRAITS, perturbs=False)),
    "lime.tabular": (_lime_tabular, Traits(package="lime", output="probability")),
} | {
    f"captum.{name}": (
        partial(_captum, name),
        _captum_traits(perturbs=name in _PERTURBING, from_zero=name in _FROM_ZERO),
    )
    for name in CAPTUM_CLASSES
}
CAPTUM_GRADIENTS = {f"captum.{name}" for name in CAPTUM_CLASSES if name not in _PERTURBING}
_SETTINGS = {
    "shap.kernel": ("defaults", "background", "output", "link", *_OF_KERNEL_CALL),
    "shap.permutation": ("background", "output", "max_evals"),
    "shap.sampling": ("output", *_OF_SAMPLING_CALL),
    "shap.tree": ("defaults", "approximate", *_OF_TREE_EXPLAINER),
    "lime.tabular": ("defaults", *_OF_LIME, *_OF_LIME_CALL),
}


def is_peer(name: str) -> bool:
    return name in PEERS or (name.startswith("shapiq.") and ":" not in name)


def _check_values(name: str, settings: _Settings) -> None:
    """Check the settings that whycheck acts on itself, and that each has a single value."""
    for setting in ("background", "budget"):
        if type(count := settings.get(setting, 1)) is not int or count < 1:
            raise InputError(f"`{setting}` of `{name}` must be a whole number, from 1.")
    if (output := settings.get("output", "probability")) not in get_args(Output):
        raise InputError(f"`output` of `{name}` must be one of {listed(get_args(Output))}.")
    if output != "probability" and settings.get("link", "identity") != "identity":
        raise InputError(f"give `{name}` an `output` or a `link`, but not both.")
    if settings.get("defaults") and "background" in settings:
        raise InputError(f"with `defaults`, `{name}` chooses its own background.")
    if not isinstance(settings.get("defaults", False), bool):
        raise InputError(f"`defaults` of `{name}` must be True or False.")
    if not isinstance(settings.get("baselines") or 0, int | float):
        raise InputError(f"`baselines` of `{name}` must be one number, for every column.")
    for setting, value in settings.items():
        # captum takes a tuple with an item for each input, and whycheck's models have one.
        is_for_one_input = name.startswith("captum.") and isinstance(value, tuple)
        if isinstance(value, tuple | set | dict) and not (is_for_one_input and len(value) == 1):
            raise InputError(
                f"`{setting}` of `{name}` cannot be {shortened(repr(value))}. "
                "To sweep a setting, list its values in square brackets."
            )


def make_adapter(name: str, settings: dict[str, Any]) -> Adapter:
    """Refuses any setting that would have no effect, since the libraries pass over some."""
    require_package(name.partition(".")[0], f"`{name}`")
    if name in PEERS:
        call, traits = PEERS[name]
        known: Collection[str] = _SETTINGS.get(name, ["defaults"])
        # Importing captum takes seconds.
        if traits.package == "captum" and settings.keys() - known:
            known = [*known, *_captum_settings(name.removeprefix("captum."), settings)]
    else:
        call = partial(_shapiq, kind := _approximator(name))
        traits = Traits(package="shapiq", output="probability")
        known = ["budget", "background", "output", *_shapiq_settings(kind)]
    if unknown := [each for each in settings if each not in known]:
        hint = suggestion(unknown[0], known)
        raise InputError(f"`{name}` takes no setting `{unknown[0]}` here. {hint}")
    _check_values(name, settings)
    traits = replace(traits, output=settings.get("output", traits.output))
    traits = replace(traits, from_zero=traits.from_zero and not settings.get("baselines"))
    return Adapter(name, call, settings, traits)
