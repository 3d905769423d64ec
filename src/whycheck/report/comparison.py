"""Several runs side by side, with what keeps them from being compared."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from whycheck._errors import counted, in_percent, listed
from whycheck.metrics.metric import Metric
from whycheck.report.document import (
    Cell,
    Document,
    Finding,
    Number,
    Section,
    Sheet,
    Verdict,
    partial_note,
    shown,
)
from whycheck.report.scores import Score, read_scores
from whycheck.runs.run import Run

_DATA = ("data set", "table")


@dataclass(frozen=True)
class Compared:
    """What a study asks to have shown when its runs stand side by side."""

    metrics: Mapping[str, Metric]
    keys: Sequence[str]
    """The columns of its summary that name a row."""
    decisive: Collection[str]
    """The settings that change what a score means, and not only how well it is estimated."""
    further_keys: Sequence[str] = ()
    """Those that name a row only where they vary within a run."""
    label: Callable[[str], Cell] = str


class Entry(NamedTuple):
    name: str
    folder: Path | None
    run: Run
    summary: pd.DataFrame
    verdict: Verdict
    compared: Compared


def comparison(entries: Sequence[Entry]) -> Document:
    by_study: dict[str, list[Entry]] = {}
    for entry in entries:
        by_study.setdefault(entry.run.manifest.study, []).append(entry)
    warnings = [f"{e.name}: {partial_note(e.run)}" for e in entries if e.run.missing]
    if len(by_study) > 1:
        warnings.append(f"Not comparable: {listed(by_study)} are studies of different questions.")
    sections = []
    for study, runs in by_study.items():
        if len(runs) > 1:
            warnings += _obstacles(runs)
            sections += [_scores(study, runs), _differences(study, runs)]
    folders = {
        e.name: f"{e.folder}: {e.run.manifest.command or 'no command is recorded'}" for e in entries
    }
    findings = []
    for entry in entries:
        lead = f"{entry.name}: {entry.run.manifest.study}, in `{entry.folder}`"
        findings.append(Finding([lead, *entry.verdict.paragraphs], entry.verdict.code))
    return Document(
        f"A comparison of {counted(len(entries), 'run')}",
        "Each verdict is the run's own. No difference between runs is tested.",
        Verdict(findings),
        lambda: [*sections, Section("Repeat these runs", facts=folders)],
        warnings=warnings,
    )


def _obstacles(entries: Sequence[Entry]) -> Iterator[str]:
    manifests = [entry.run.manifest for entry in entries]
    who = listed(entry.name for entry in entries)
    prints: dict[tuple[str, str], list[str]] = {}
    for manifest in manifests:
        for kind, named in manifest.fingerprints.items():
            for name, fingerprint in named.items():
                prints.setdefault((kind, name), []).append(fingerprint)
    for (kind, name), found in prints.items():
        if len(set(found)) > 1:
            yield f"Not comparable: the {kind} `{name}` is not the same in {who}, despite its name."
    if not any(len(found) > 1 for (kind, _), found in prints.items() if kind in _DATA):
        yield f"Not comparable: {who} have no data set of the same name."
    elif any(len(found) < len(entries) for (kind, _), found in prints.items() if kind in _DATA):
        yield (
            f"The verdicts of {who} rest on different data sets, so they are not comparable. The "
            "tables show only data sets that runs share."
        )
    if len({manifest.format_version for manifest in manifests}) > 1:
        yield f"Not comparable: an earlier release of whycheck made some of {who}."
    for name in sorted(entries[0].compared.decisive):
        if len({shown(manifest.settings.get(name)) for manifest in manifests}) > 1:
            yield f"Not comparable: `{name}` differs in {who}, which changes what is scored."


def _differences(study: str, entries: Sequence[Entry]) -> Section:
    manifests = [entry.run.manifest for entry in entries]
    facts = [{**each.settings, "seed": each.seed, **each.versions} for each in manifests]
    body = [
        [name, *(shown(each.get(name)) or "not set" for each in facts)]
        for name in dict.fromkeys(name for each in facts for name in each)
        if any(each.get(name) != facts[0].get(name) for each in facts)
    ]
    header = ["setting", *(entry.name for entry in entries)]
    sheet = Sheet("Settings and versions that differ", "", header, [body], len(header))
    return Section(f"How the {study} runs differ", sheets=[sheet] if body else [])


def _scores(study: str, entries: Sequence[Entry]) -> Section:
    compared = entries[0].compared
    rows = pd.concat([entry.summary.assign(run=entry.name) for entry in entries])
    rows = rows[rows["metric"].isin(compared.metrics)]
    if "dataset" not in rows:
        rows = rows.assign(dataset="")
    by_run = rows.groupby(["run", "dataset"])
    keys = [*compared.keys, *(k for k in compared.further_keys if by_run[k].nunique().max() > 1)]
    sheets = []
    shared = rows[rows.groupby("dataset")["run"].transform("nunique") > 1]
    shared = shared.assign(scored=shared["mean"].notna())
    for (name, dataset), summary in shared.groupby(["metric", "dataset"], sort=False):
        metric, scores = compared.metrics[str(name)], read_scores(summary, ["run", *keys], "scored")
        body = [
            [*map(compared.label, key), *(_cell(scores[e.name, *key], metric) for e in entries)]
            for key in summary[keys].drop_duplicates().itertuples(index=False)
        ]
        words = metric.title if metric.title.isupper() else str(name).replace("_", " ").capitalize()
        title = words + (f" on {dataset!s}" if dataset else "")
        caption = metric.in_report + ("" if metric.higher_is_better else " Lower is better.")
        sheets.append(Sheet(title, caption, [*keys, *(e.name for e in entries)], [body], len(keys)))
    opening = "Each mean has its 95% interval in brackets."
    return Section(f"Scores of the {study} runs", opening, sheets=sheets)


def _cell(score: Score, metric: Metric) -> Cell:
    if score.absence:
        return score.absence
    scale, spec = (in_percent, ".1f") if metric.as_percent else (float, "z.3f")
    mean, low, high = map(scale, score.interval)
    interval, lacking = None if pd.isna(low) else (low, high), score.skipped + score.failed
    return Number(mean, spec, interval=interval, aside=f"{lacking} unscored" if lacking else "")
