"""The task that makes a review's findings, each a few tables and facts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from whycheck._arrays import Floats
from whycheck._errors import InputError
from whycheck.explaining.attributions.values import MARGIN, Explained
from whycheck.explaining.attributions.wording import axis_label, measure_of, provenance
from whycheck.runs.task import Part, Row, measured
from whycheck.stats._means import holm
from whycheck.studies.review.proxies import find_proxies
from whycheck.studies.review.requirements import check_requirements
from whycheck.studies.review.segments import find_segments
from whycheck.studies.review.subject import Subject
from whycheck.tables.scales import scale_of
from whycheck.tables.table import Table

_MOST_EFFECTS, _MOST_DOTS, _MOST_PAIRS, _MOST_PAIRED = 6, 2_000, 10, 40
_ROWS_FOR_PAIRS, _MOST_PAIR_CELLS, _ROWS_FOR_DIFFERENCES = 300, 10**7, 5_000
_NET_SHARE, _OF_DEVIATION = 0.1, 0.25
"""What two models must differ by in a segment: in the share of a class, or else in a quantity."""
_DRIFT_LEVEL, _ROUNDING = 0.01, 1e-9

Found = tuple[dict[str, float], dict[str, Any]]
"""Measures for `results.csv`; and tables and texts, by name."""


@dataclass(frozen=True, eq=False)
class ReviewTask:
    subject: Subject
    other: Subject | None
    """Another model, with the same rows."""
    earlier: Subject | None
    """The same model, with earlier rows."""
    with_unused: Table
    """The rows, with any unused column that the model is not given."""
    blank: Row
    name: str = "review"

    @property
    def parts(self) -> list[str]:
        more = ["differences"] * bool(self.other) + ["drift"] * bool(self.earlier)
        return ["requirements", "drivers", *more]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        for name in (name for name in self.parts if name in wanted):
            measures, contents = getattr(self, f"_find_{name}")()
            yield Part(name, measured(self.blank, measures), _as_arrays(contents))

    def _find_requirements(self) -> Found:
        table = check_requirements(self.subject, self.earlier)
        counts = {name: sum(table["status"] == name) for name in ("proven", "refuted", "undecided")}
        return {**counts, "rows": len(self.subject.frame)}, {"requirements": table}

    def _find_drivers(self) -> Found:
        subject, settings = self.subject, self.subject.settings
        rows = subject.sample(len(subject.frame), subject.output)
        found = subject.explain(subject.frame.iloc[rows], subject.output)
        names = subject.user.table.names
        importance = found.importance().assign(attribute=names).iloc[found.by_size]
        leading = importance["attribute"][:_MOST_PAIRED].tolist()
        contents = {
            "importance": importance[["attribute", "mean", "low", "high"]],
            "proxies": find_proxies(
                self.with_unused, names, leading, [*dict.fromkeys(settings.unused)], settings.seed
            ),
            "label": axis_label(found, found.targets),
            "measure": measure_of(found, found.targets, "of"),
            "provenance": provenance(found),
            **self._pairs(found),
        }
        for place, position in enumerate(found.by_size[:_MOST_EFFECTS]):
            if found.values[:, position].any():
                contents[f"effect {place}"] = _dots(found, position, settings.seed)
        return {"rows_explained": len(rows)}, contents

    def _pairs(self, found: Explained) -> dict[str, Any]:
        subject, names = self.subject, np.array(found.table.names)
        first, second = np.triu_indices(len(names), 1)
        if not len(first):
            return {}
        most = min(_ROWS_FOR_PAIRS // (1 if found.exact else 10), _MOST_PAIR_CELLS // len(first))
        rows = subject.sample(len(subject.frame), subject.output, most)
        try:
            paired = subject.explain(subject.frame.iloc[rows], subject.output, interactions=True)
        except InputError as error:
            return {"about pairs": f"Interactions are left out: {error}"}
        assert paired.pairs is not None
        sizes = np.abs(paired.pairs).mean(axis=0)
        errors = 0 * sizes if paired.pair_errors is None else paired.pair_errors.mean(axis=0)
        table = pd.DataFrame(
            {"first": names[first], "second": names[second], "mean": sizes, "error": errors}
        )
        is_clear = sizes > np.maximum(MARGIN * errors, _ROUNDING * np.abs(found.values).max())
        about = f"The mean size in {len(rows):,} rows. {provenance(paired)}"
        return {"interactions": table[is_clear].nlargest(_MOST_PAIRS, "mean"), "about pairs": about}

    def _find_differences(self) -> Found:
        new, old = self.subject, self.other
        assert old is not None
        (outputs, classes), (old_outputs, old_classes) = new.predicted, old.predicted
        gaps, differs, least = outputs - old_outputs, classes != old_classes, _NET_SHARE
        if has_classes := new.user.outputs.has_classes:
            outputs, old_outputs = 1.0 * (classes == new.target), 1.0 * (old_classes == old.target)
            gaps = outputs - old_outputs
        else:
            differs, least = gaps != 0, _OF_DEVIATION * float(old_outputs.std())
        segments = find_segments(self.with_unused, gaps, least, new.settings.seed)
        lines = [
            (text, rows.sum(), old_outputs[rows].mean(), outputs[rows].mean(), differs[rows].mean())
            for text, rows in segments
        ]
        is_chosen = gaps != 0
        if segments:
            is_chosen &= np.any([segment.rows for segment in segments], axis=0)
        measures = (
            {"disagreement": differs.mean()} if has_classes else {"mean_gap": abs(gaps).mean()}
        )
        measures |= {"mean_of_model": outputs.mean(), "mean_of_other": old_outputs.mean()}
        table = pd.DataFrame(lines, columns=["segment", "rows", "other", "model", "differs"])
        return measures, {"segments": table, **_account(new, old, np.where(is_chosen, gaps, 0))}

    def _find_drift(self) -> Found:
        now, before = self.subject, self.earlier
        assert before is not None
        # Each set of rows is explained against the other. The two means are equal and opposite.
        forward, backward = (
            background.explain(
                own.frame.iloc[background.sample(len(own.frame), now.output)], now.output
            )
            for own, background in ((now, before), (before, now))
        )
        ahead, behind = _by_name(forward), _by_name(backward)[forward.table.names]
        count, earlier, spreads = len(ahead), len(before.frame), (ahead.var(), behind.var())
        # A small table may lack a rare level altogether, so the pooled variance is a floor.
        pooled = (count * spreads[0] + len(behind) * spreads[1]) / (count + len(behind))
        variances = np.maximum(
            spreads[0] / count + spreads[1] / earlier, pooled / count + pooled / earlier
        )
        errors = np.sqrt(variances + forward.known_errors.mean(axis=0) ** 2)
        shifts = ahead.mean().where(ahead.mean().abs() > _ROUNDING * ahead.abs().max().max(), 0)
        freedom = min(len(ahead), len(behind)) - 1
        margins = stats.t.isf(0.025, freedom) * errors
        p_values = holm(2 * stats.t.sf((shifts.abs() / errors).fillna(0), freedom))
        table = pd.DataFrame({"shift": shifts, "low": shifts - margins, "high": shifts + margins})
        table = table.assign(holm_p_value=p_values, detected=p_values < _DRIFT_LEVEL)
        order = np.lexsort([-shifts.abs(), ~table["detected"]])
        measures = {"shift": shifts.sum(), "earlier_rows": len(before.frame)}
        for name, subject in (("mean_now", now), ("mean_before", before)):
            outputs, classes = subject.predicted
            measures[name] = (
                classes == now.target if now.user.outputs.has_classes else outputs
            ).mean()
        return measures, {"drift": table.iloc[order].rename_axis("attribute").reset_index()}


def _account(new: Subject, old: Subject, gaps: Floats) -> dict[str, Any]:
    """Split the difference of two models' scores by attribute, in the rows whose gap is not 0."""
    output = new.output if new.output == old.output != "raw" else None
    if not len(rows := np.flatnonzero(gaps)):
        return {}
    samples = (each.sample(len(rows), output, _ROWS_FOR_DIFFERENCES) for each in (new, old))
    rows = rows[min(samples, key=len)]
    ours, theirs = (each.explain(each.frame.iloc[rows], output) for each in (new, old))
    # Signed so that a positive part pushes the way in which the row's decisions differ.
    parts = _by_name(ours).sub(_by_name(theirs), fill_value=0).mul(np.sign(gaps[rows]), axis=0)
    total = ((ours.outputs - theirs.outputs) * np.sign(gaps[rows])).mean()
    # With another cut-off, the scores need not differ in that way at all.
    shares = parts.mean() / (total if total > 0 else np.nan)
    table = pd.DataFrame({"mean": parts.mean(), "share": shares})
    table = table.sort_values("mean", ascending=False, kind="stable")
    return {
        "differences": table.rename_axis("attribute").reset_index(),
        "measure of differences": measure_of(ours, ours.targets, "of"),
        "about differences": f"It rests on {len(rows):,} rows. {provenance(ours)}",
    }


def _by_name(found: Explained) -> pd.DataFrame:
    return pd.DataFrame(found.values, columns=found.table.names)


def _dots(found: Explained, position: int, seed: int) -> pd.DataFrame:
    """Keep one attribute's effect in some rows, sorted so that no row can be put together."""
    rows = np.random.default_rng([seed, position]).permutation(len(found.values))[:_MOST_DOTS]
    attribute, codes = found.table.attributes[position], found.rows[rows, position]
    is_number = attribute.numeric and len(attribute.columns) == 1
    scale = scale_of(attribute)
    columns = {
        "level": attribute.numbers()[codes, 0] if is_number else attribute.names_of(codes),
        "value": found.values[rows, position],
        "error": found.known_errors[rows, position],
        "has_order": scale is not None,
    }
    return pd.DataFrame(columns).iloc[
        np.lexsort([columns["value"], codes if scale is None else scale[codes]])
    ]


def _as_arrays(contents: Mapping[str, Any]) -> dict[str, Any]:
    """Store each text as it is, and each table as records."""
    arrays = {}
    for name, content in contents.items():
        if isinstance(content, pd.DataFrame):
            columns = [np.array(column.tolist()) for _, column in content.items()]
            content = np.rec.fromarrays(
                columns, list(zip(content, (n.dtype for n in columns), strict=True))
            )
        arrays[name] = np.asarray(content)
    return arrays
