"""Turns settings into tasks."""

from whycheck.explainers.registry import resolve_explainers
from whycheck.runs.manifest import Manifest, installed_versions
from whycheck.runs.plan import Plan
from whycheck.runs.tasks import Task
from whycheck.studies.bench.datasets import build_datasets, require_scorable
from whycheck.studies.bench.fold import FoldTask
from whycheck.studies.bench.references import ReferenceTask
from whycheck.studies.bench.settings import BenchSettings


def plan_bench(settings: BenchSettings) -> Plan:
    explainers = resolve_explainers(settings.explainers)
    datasets = build_datasets(settings)
    for dataset in datasets:
        require_scorable(dataset, settings.folds)
    references = [ReferenceTask(dataset, settings.ranking) for dataset in datasets]
    # Repeat by repeat, so that a partial run covers every data set and the pace is even.
    folds = [
        FoldTask(
            dataset,
            explainers,
            repeat,
            fold,
            settings.folds,
            settings.ranking,
            settings.max_rows,
            settings.seed,
        )
        for repeat in range(settings.repeats)
        for fold in range(settings.folds)
        for dataset in datasets
    ]
    tasks: list[Task] = [*references, *folds]
    manifest = Manifest(
        study="bench",
        seed=settings.seed,
        settings={
            "datasets": [dataset.name for dataset in datasets],
            "explainers": [explainer.label for explainer in explainers],
            **settings.model_dump(
                include={"features", "groups", "repeats", "folds", "truth", "ranking", "max_rows"}
            ),
        },
        fingerprints={
            "data set": {dataset.name: dataset.fingerprint() for dataset in datasets},
            "explainer": {explainer.label: explainer.fingerprint() for explainer in explainers},
        },
        versions=installed_versions(),
        notices=list(dict.fromkeys(text for each in datasets for text in each.gold.notices)),
        tasks={task.name: task.parts for task in tasks},
    )
    return Plan(manifest, references, folds, "fold")
