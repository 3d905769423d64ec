"""Turns settings into tasks."""

from dataclasses import replace

from whycheck.explainers.case import Explainer, Method
from whycheck.explainers.peers.adapter import Adapter
from whycheck.explainers.registry import resolve_explainers
from whycheck.metrics.extra import resolve_metrics
from whycheck.metrics.ranking import METRICS
from whycheck.models.families import Family, resolve_families
from whycheck.runs.manifest import Manifest, installed_versions
from whycheck.runs.plan import Plan, require_few_tasks
from whycheck.runs.tasks import Task
from whycheck.studies.bench.dataset import Dataset, require_scorable
from whycheck.studies.bench.datasets import build_datasets
from whycheck.studies.bench.fold import FoldTask
from whycheck.studies.bench.references import ReferenceTask
from whycheck.studies.bench.settings import BenchSettings
from whycheck.tables.encoders import Encoder, resolve_encoders

ROWS, ROWS_OF_LARGE_DOMAIN = 5_000, 500
_LARGE_DOMAIN = 2**20


def plan_bench(settings: BenchSettings) -> Plan:
    explainers = resolve_explainers(settings.explainers)
    metrics = resolve_metrics(settings.metrics, METRICS)
    families = resolve_families(settings.models)
    encoders = None if settings.encodings is None else resolve_encoders(settings.encodings)
    datasets = build_datasets(settings)
    for dataset in datasets:
        require_scorable(dataset, settings.folds)
    repeats = settings.repeats or (10 if "paper" in settings.suite else 2)
    require_few_tasks(
        {
            "repeats": repeats,
            "folds": settings.folds,
            "data sets": len(datasets),
            "models": len(families),
            "encodings": len(encoders) if encoders else 1,
        }
    )
    max_rows = settings.max_rows or min(map(_default_rows, datasets))
    references = [ReferenceTask(dataset, settings.ranking) for dataset in datasets]
    # Repeat by repeat, so that a partial run covers every data set and the pace is even.
    folds = [
        FoldTask(
            dataset,
            family,
            replace(encoder, signed_indicators=dataset.papers),
            list(dict.fromkeys(settings.players)),
            explainers,
            metrics,
            repeat,
            fold,
            settings.folds,
            settings.ranking,
            max_rows,
            settings.seed,
        )
        for repeat in range(repeats)
        for fold in range(settings.folds)
        for dataset in datasets
        for family in families
        for encoder in encoders or [Encoder("signed" if dataset.papers else "onehot")]
    ]
    tasks: list[Task] = [*references, *folds]
    crossed = {
        "models": [family.label for family in families],
        "encodings": [encoder.label for encoder in encoders or ()],
        "metrics": [metric.label for metric in metrics],
        "players": folds[0].players,
    }
    manifest = Manifest(
        study="bench",
        seed=settings.seed,
        settings={
            "datasets": [dataset.name for dataset in datasets],
            "explainers": [explainer.label for explainer in explainers],
            **settings.model_dump(include={"features", "groups", "folds", "truth", "ranking"}),
            "repeats": repeats,
            "max_rows": max_rows,
            # Left out at their defaults, as in the folders of releases that lacked them.
            **{k: v for k, v in crossed.items() if v not in ([], ["mlp"], ["attribute"])},
        },
        fingerprints={
            "data set": {dataset.name: dataset.fingerprint() for dataset in datasets},
            # A built-in one is told by its label.
            "explainer": {
                e.label: e.fingerprint() for e in explainers if not isinstance(e, Method)
            },
            "metric": {metric.label: metric.fingerprint() for metric in metrics},
            "model": {each.label: each.fingerprint() for each in families if not each.name},
            "encoding": {
                e.label: e.fingerprint() for e in encoders or () if e.transformer is not None
            },
        },
        corrections=_corrections(explainers, families),
        versions=installed_versions(),
        notices=list(dict.fromkeys(text for each in datasets for text in each.gold.notices)),
        tasks={task.name: task.parts for task in tasks},
    )
    return Plan(manifest, references, folds, "fold")


def _corrections(explainers: list[Explainer], families: list[Family]) -> list[str]:
    bears = {
        "background": any(
            isinstance(each, Adapter) or (hasattr(each, "background") and not each.from_zero)
            for each in explainers
        ),
        "training": any(family.label == "mlp" for family in families),
    }
    return [name for name in bears if bears[name]]


def _default_rows(dataset: Dataset) -> int:
    """Where perturbed rows hardly repeat, each explained row costs tens of thousands of queries."""
    is_large = not dataset.papers and dataset.gold.table.states > _LARGE_DOMAIN
    return ROWS_OF_LARGE_DOMAIN if is_large else ROWS
