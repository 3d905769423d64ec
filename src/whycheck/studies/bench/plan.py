"""Turns a benchmark's settings into tasks: one that describes each data set, and one a fold."""

from dataclasses import asdict, replace
from functools import partial

import numpy as np
from sklearn.svm import SVC

from whycheck._arrays import Indices, distinct_rows
from whycheck._errors import InputError, listed
from whycheck._settings import Ranking
from whycheck.explainers import registry
from whycheck.explainers.base import AttributionMethod
from whycheck.fitting.families import Family, resolve_families
from whycheck.metrics.metric import resolve_metrics
from whycheck.metrics.ranking import chance, scorable, score_rows
from whycheck.plugins.specs import each_spec
from whycheck.rules.suites import SUITES
from whycheck.rules.truth_table import kind_names, uniform_shapley
from whycheck.runs.run import Plan, require_few_tasks
from whycheck.runs.task import DATA_PART, DataTask, Part, Row, file_name, measured
from whycheck.studies.bench.datasets import build_datasets
from whycheck.studies.bench.fold import FoldTask
from whycheck.studies.bench.metrics import METRICS, SHAPLEY_ERROR
from whycheck.studies.bench.settings import (
    PAPER_REPEATS,
    REPEATS,
    ROWS,
    ROWS_OF_LARGE_DOMAIN,
    BenchSettings,
)
from whycheck.studies.contenders import find_racers
from whycheck.studies.planted import Dataset, require_scorable
from whycheck.tables.encoders import Encoder, resolve_encoders
from whycheck.tables.stored import table_arrays

_LARGE_DOMAIN = 2**20


def plan_bench(settings: BenchSettings) -> Plan:
    named = registry.BENCH_METHODS if settings.explainers is None else settings.explainers
    explainers, sweeps = registry.resolve_with_sweeps(named)
    metrics = resolve_metrics(settings.metrics, METRICS)
    measures_error = bool(sweeps) or SHAPLEY_ERROR in each_spec(settings.metrics)
    if measures_error:
        # Zeros and cluster centres have an error that no budget removes.
        explainers, sweeps = registry.resolve_with_sweeps(named, registry.ON_REAL_ROWS)
    racing = find_racers(explainers, sweeps)
    families = resolve_families(settings.models)
    _require_runnable(explainers, families)
    encoders = [] if settings.encodings is None else resolve_encoders(settings.encodings)
    datasets = build_datasets(settings)
    for dataset in datasets:
        require_scorable(dataset, settings.folds)
    repeats = settings.repeats or (PAPER_REPEATS if "paper" in settings.suite else REPEATS)
    sizes = {"repeats": repeats, "folds": settings.folds, "data sets": len(datasets)}
    require_few_tasks(sizes | {"models": len(families), "encodings": len(encoders) or 1})
    keep = settings.keep or ("first" if "paper" in settings.suite else "all")
    max_rows = settings.max_rows or min(map(_default_rows, datasets))
    references = [
        DataTask(file_name(each.name), partial(_describe, each, settings.ranking))
        for each in datasets
    ]
    # Without the user's table and objects, which workers have no need of.
    players = list(dict.fromkeys(settings.players))
    protocol = BenchSettings(
        **settings.pick("seed", "folds", "ranking"), players=players, keep=keep
    )
    scoring = explainers, racing, metrics, measures_error
    # Repeat by repeat, so that a partial run covers every data set and the pace is even.
    folds = [
        FoldTask(
            dataset,
            family,
            replace(encoder, signed_indicators=dataset.papers),
            *scoring,
            repeat,
            fold,
            -(-max_rows // settings.folds),
            protocol,
        )
        for repeat in range(repeats)
        for fold in range(settings.folds)
        for dataset in datasets
        for family in families
        for encoder in encoders or [Encoder("signed" if dataset.papers else "onehot")]
    ]
    return Plan.of(
        references,
        folds,
        "fold",
        study=settings.study,
        seed=settings.seed,
        settings={
            "datasets": [dataset.name for dataset in datasets],
            "explainers": [explainer.label for explainer in explainers],
            **settings.pick("features", "groups", "folds", "truth", "ranking"),
            "repeats": repeats,
            "max_rows": max_rows,
            "models": [family.label for family in families],
            "encodings": [encoder.label for encoder in encoders],
            "metrics": [metric.label for metric in metrics],
            "players": players,
            "sweeps": [asdict(sweep) for sweep in sweeps],
            SHAPLEY_ERROR: measures_error,
            "keep": keep,
        },
        fingerprints={
            "data set": {dataset.name: dataset.fingerprint() for dataset in datasets},
            # A built-in one is told by its label.
            "explainer": {e.label: e.fingerprint() for e in explainers if not e.traits.built_in},
            "metric": {metric.label: metric.fingerprint() for metric in metrics},
            "model": {each.label: each.fingerprint() for each in families if not each.name},
            "encoding": {e.label: e.fingerprint() for e in encoders if e.transformer is not None},
        },
        notices=list(dict.fromkeys(text for each in datasets for text in each.gold.notices)),
    )


def _require_runnable(explainers: list[AttributionMethod], families: list[Family]) -> None:
    """Refuse a run in which every explainer would skip every model."""

    def lack(explainer: AttributionMethod, family: Family) -> str:
        if explainer.name in registry.NEED_GRADIENTS and family.name not in ("", "mlp", "logistic"):
            return "gradients, as --models mlp or logistic has"
        if explainer.name == "shap.tree" and family.name in ("mlp", "logistic", "svm"):
            return "trees, as --models forest has"
        return ""

    lacks = [(e.label, lack(e, family)) for e in explainers for family in families]
    if all(reason for _, reason in lacks):
        raise InputError(
            f"no explainer can run on {listed(family.label for family in families)}. "
            + " ".join(f"`{label}` needs {reason}." for label, reason in dict.fromkeys(lacks))
        )


def _default_rows(dataset: Dataset) -> int:
    """Explain few rows where perturbed ones hardly repeat, as each then costs so many queries."""
    is_large = not dataset.papers and dataset.gold.table.states > _LARGE_DOMAIN
    return ROWS_OF_LARGE_DOMAIN if is_large else ROWS


def _describe(dataset: Dataset, ranking: Ranking) -> Part:
    """Store a data set's rows, and the scores to read all others against."""
    gold, inputs, relevant = dataset.gold, dataset.inputs, dataset.gold.relevant
    scored = scorable(relevant)
    facts = {
        "rows": len(scored),
        "rows_left_out": (~scored).sum(),
        "chance": chance(relevant[scored]),
    }
    if inputs.truth_table is not None:
        shapley, states = np.zeros(relevant.shape), inputs.states(gold.table.codes)
        shapley[:, inputs.positions] = uniform_shapley(inputs.truth_table, states, inputs.shares())
        scores = score_rows(shapley[scored], relevant[scored], ranking)
        facts["rule_shapley"] = scores["exact_match"].mean()
    if dataset.rule and dataset.name in SUITES["linear"]:
        facts["linear_svm_accuracy"] = linear_svm_accuracy(dataset)
    patterns, pattern_names = _patterns(dataset)
    arrays = {
        "rule": np.array(str(dataset.rule or "")),
        **table_arrays(gold.table),
        "inputs": inputs.positions,
        "classes": np.array(gold.classes),
        "labels": gold.labels,
        "relevant": relevant,
        "patterns": patterns,
        "pattern_names": np.array(pattern_names),
    }
    return Part(DATA_PART, measured(Row(dataset=dataset.name, truth=dataset.truth), facts), arrays)


def linear_svm_accuracy(dataset: Dataset) -> float:
    """A linear SVM's accuracy on the rule's cases, which is 1 if they are separable."""
    codes = dataset.gold.table.codes[:, dataset.inputs.positions]
    first, _ = distinct_rows(codes)
    inputs, labels = 2.0 * codes[first] - 1, dataset.gold.labels[first]
    # The margin shrinks with each feature, and a soft one would give up a row of linear_10.
    return float(SVC(kernel="linear", C=1e6).fit(inputs, labels).score(inputs, labels))


def _patterns(dataset: Dataset) -> tuple[Indices, list[str]]:
    """Each row's combination of the inputs, and their names. Unbinned numbers are left out."""
    table, inputs = dataset.gold.table, dataset.inputs
    names = {
        axis: kind_names(attribute, kinds)
        for axis, (position, kinds) in enumerate(zip(inputs.positions, inputs.kinds, strict=True))
        if not (attribute := table.attributes[position]).numeric or kinds.max() + 1 < len(kinds)
    }
    states = inputs.states(table.codes)
    first, patterns = distinct_rows(states[:, list(names)])
    return patterns, [
        " ".join(each[state[axis]] for axis, each in names.items()) or "any"
        for state in states[first]
    ]
