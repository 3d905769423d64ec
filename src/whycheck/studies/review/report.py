"""The tables, the verdict and the report of a stored review."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from whycheck._errors import counted, joined, percent, shortened
from whycheck.explaining.attributions.dots import MOST_ATTRIBUTES, Dots, draw_effect
from whycheck.explaining.attributions.figures import draw_bars, draw_importance
from whycheck.explaining.attributions.values import MARGIN
from whycheck.explaining.attributions.wording import Digits, Pair, Share
from whycheck.explaining.reasons.influence import share_text
from whycheck.report.document import (
    Cell,
    Chart,
    Document,
    Finding,
    Number,
    Section,
    Sheet,
    Verdict,
    run_document,
)
from whycheck.runs.run import Run
from whycheck.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = {
    "requirements": "attribute requirement status finding share largest example ranges_over",
    "importance": "attribute mean low high",
    "interactions": "first second mean error",
    "proxies": "attribute predictor explained kind",
    "differences": "attribute mean share",
    "segments": "segment rows other model differs",
    "drift": "attribute shift low high holm_p_value detected",
}
_ASKED = {"unused": "unused", "up": "monotone, up", "down": "monotone, down"}
_MUST = {"unused": "have no effect", "up": "not lower the score", "down": "not raise the score"}
_WORDS = {"proven": "Proven", "refuted": "Broken", "undecided": "Undecided"}
_NAMED, _TELLING, _NOTABLE = 3, 0.25, 0.1
"""A verdict names so many attributes, proxies from that R² on, and parts from that share on."""
_SCOPE = (
    "A proof is about the model's score alone. It does not show that the model is accurate, fair "
    "or lawful, and an attribute that it does not use may still reach it through others."
)


def _names(names: Any) -> str:
    return joined([f"`{shortened(name)}`" for name in names])


class Review:
    """Words and draws each part of a run: `judge_` gives its verdict, and `show_` its evidence."""

    def __init__(self, run: Run) -> None:
        self.run, self.settings = run, run.manifest.settings
        self.stored = {name: array for part in run.parts for name, array in part.arrays.items()}
        self.facts = dict(zip(run.table["metric"], run.table["value"], strict=True))
        self.tables = {name: self.table(name) for name in COLUMNS}
        self.toward = self.settings["toward"]

    def table(self, name: str) -> pd.DataFrame:
        columns = COLUMNS[name].split() + ["row"] * (name == "requirements" and self.run.shows_rows)
        return pd.DataFrame(self.stored.get(name), columns=columns)

    def summary(self) -> pd.DataFrame:
        means = self.run.table[["dataset", "metric"]].assign(mean=self.run.table["value"])
        return means.assign(low=np.nan, high=np.nan, skipped=0, failed=0)

    def has_passed(self) -> bool:
        return not self.run.missing and set(self.tables["requirements"]["status"]) <= {"proven"}

    def verdict(self) -> Verdict:
        findings = [getattr(self, f"judge_{part.name}")() for part in self.run.parts]
        unfinished = Finding(["The review has not been made yet."])
        return Verdict(findings or [unfinished], has_points=True, is_failure=not self.has_passed())

    def document(self, verdict: Verdict) -> Document:
        rows = counted(int(self.facts["rows"]), "row") if self.run.parts else "rows"
        shows = [getattr(self, f"show_{part.name}") for part in self.run.parts]
        return run_document(
            self.run,
            "Can this model be signed off?",
            f"`{self.settings['model']}`, on {rows} of `{self.settings['dataset']}`.",
            verdict,
            evidence=lambda: [section for show in shows for section in show()],
            scope=_SCOPE,
        )

    def _level(self, value: float) -> str:
        """Write a mean of the decisions, which is a share; or of a quantity."""
        return f"{percent(value)}%" if self.toward else Digits.for_size(abs(value)).plain(value)

    @property
    def _what(self) -> str:
        return f"share predicted as {shortened(self.toward)}" if self.toward else "mean prediction"

    def judge_requirements(self) -> Finding:
        table = self.tables["requirements"]
        counts, total = table["status"].value_counts(), counted(len(table), "requirement")
        unmet = [
            f"{counts[status]} {'is' if counts[status] == 1 else 'are'} {_WORDS[status].lower()}"
            for status in ("refuted", "undecided")
            if status in counts
        ]
        lead = f"Not passed: of {total}, {joined(unmet)}."
        if table.empty:
            lead = "No requirement was set, so nothing was proven."
        elif not unmet:
            lead = (
                f"Passed: {'every requirement' if len(table) > 1 else 'the requirement'} is proven."
            )
        table = table.sort_values("status", key=lambda n: n != "refuted", kind="stable")
        points = [
            f"{_WORDS[status]}: {_names([name])} must {_MUST[asked]}. {text}"
            for name, asked, status, text in table.iloc[:, :4].values
        ]
        # Each line for all the others is followed by that of the best one.
        for (name, _, share, kind), (_, best, alone, _) in pairwise(self.tables["proxies"].values):
            if kind == "all" and share >= _TELLING:
                most = f", above all {_names([best])}," * bool(alone >= share / 2)
                points.append(
                    f"Caution: other attributes{most} explain {share:.0%} of the variation in "
                    f"{_names([name])}, and can stand in for it."
                )
        return Finding([lead, *points])

    def show_requirements(self) -> Iterator[Section]:
        if (table := self.tables["requirements"]).empty:
            return
        body: list[list[Cell]] = []
        points = []
        for line in table.to_dict("records"):
            names = (
                shortened(line["attribute"]),
                _ASKED[line["requirement"]],
                _WORDS[line["status"]],
            )
            sizes = Number.percent(line["share"]), Number(line["largest"], ".3g")
            body.append([*names, *(sizes if line["status"] == "refuted" else (None, None))])
            if line["example"]:
                row = f" That row has {line['row']}." if line.get("row") else ""
                points.append(f"{_names([line['attribute']])}: {line['example']}{row}")
        caption = "Unless the verdict says otherwise, a proof covers any values of all attributes. "
        if table["status"].eq("refuted").any() and not self.run.shows_rows:
            caption += "With `show_rows` (--show-rows), each example has its row's other values."
        header = ["attribute", "requirement", "result", "rows that break it, %", "by up to"]
        sheet = Sheet("Requirements", caption, header, [body], 3)
        yield Section("Requirements", sheets=[sheet], points=points)

    def judge_drivers(self) -> Finding:
        table, pairs = self.tables["importance"], self.tables["interactions"]
        if not len(leading := table["attribute"][table["mean"] > 0][:_NAMED]):
            return Finding(["No attribute moves the model's score in these rows."])
        share = table["mean"][: len(leading)].sum() / table["mean"].sum()
        points = [
            f"That is {share:.0%} of the influence of its {counted(len(table), 'attribute')}."
        ]
        if len(pairs):
            points.append(f"The strongest interaction is of {_names(pairs.iloc[0, :2])}.")
        return Finding([f"The model relies most on {_names(leading)}.", *points])

    def show_drivers(self) -> Iterator[Section]:
        label, importance = str(self.stored["label"]), self.tables["importance"]
        rows = counted(int(self.facts["rows_explained"]), "row")
        text = (
            f"How far each attribute moves the {self.stored['measure']}, on average over {rows}. "
            f"{self.stored['provenance']}"
        )
        charts = [
            _chart(
                "Importance",
                partial(draw_importance, importance.set_index("attribute"), label),
                "Lines are 95% intervals.",
            )
        ]
        if len(pairs := self.tables["interactions"]):
            bars = [Pair((first, second), *sizes) for first, second, *sizes in pairs.values]
            draw = partial(draw_bars, bars, "Mean absolute interaction")
            charts.append(_chart("Interactions", draw, str(self.stored["about pairs"])))
        elif "about pairs" in self.stored:
            is_made = "interactions" in self.stored
            text += " No pair interacts clearly." if is_made else f" {self.stored['about pairs']}"
        yield Section("What drives the model", text, charts)
        charts = [
            Chart(f"Effect of {shortened(name)}", partial(_effect, name, self.stored[key], label))
            for place, name in enumerate(importance["attribute"])
            if (key := f"effect {place}") in self.stored
        ]
        text = "Each dot is a row of a sample. A diamond marks a level's mean in that sample."
        yield Section("Effects of the leading attributes", text, charts)
        body: list[list[Cell]] = [
            [shortened(name), shortened(by), Number.percent(share)]
            for name, by, share, _ in self.tables["proxies"].values
        ]
        caption = (
            "The share of an attribute's variance that is predicted, in %. It lists the attributes "
            "that nearly determine another, between which credit is shared by chance; and for each "
            "unused one, all the model's other attributes together, and the best of them alone."
        )
        sheet = Sheet("Proxies", caption, ["attribute", "predicted from", "explained"], [body], 2)
        yield Section("Proxies", sheets=[sheet] if body else [])

    def judge_differences(self) -> Finding:
        other, facts = _names([self.settings["against"]]), self.facts
        if not facts.get("disagreement", facts.get("mean_gap")):
            return Finding(
                [f"It {'decides' if self.toward else 'predicts'} as {other} in every row."]
            )
        lead = (
            f"It decides differently from {other} in {share_text(facts['disagreement'])} of rows."
            if self.toward
            else f"Its predictions differ from {other}'s by {self._level(facts['mean_gap'])} "
            "on average."
        )
        if (segments := self.tables["segments"]).empty:
            return Finding(
                [lead, "No group of rows was found in which they clearly differ one way."]
            )
        points = [
            f"{'In' if text == 'all rows' else 'Where'} {text}, the {self._what} is "
            f"{self._level(after)}, and {self._level(before)} for {other} ({counted(rows, 'row')})."
            for text, rows, before, after, _ in segments.values
        ]
        parts = self.tables["differences"].query("share >= @_NOTABLE")[:_NAMED]
        named = joined([f"{_names([name])} ({share:.0%})" for name, _, share in parts.values])
        cause = f"The difference comes mainly from {named}."
        if not named:
            cause = "No attribute accounts for that: the scores' level or the cut-off differs."
        return Finding([lead, cause, *points])

    def show_differences(self) -> Iterator[Section]:
        other, segments = shortened(self.settings["against"]), self.tables["segments"]
        text = (
            f"Over all rows, the {self._what} is {self._level(self.facts['mean_of_other'])} for "
            f"`{other}`, and {self._level(self.facts['mean_of_model'])} for this model."
        )
        body = [
            [segment, f"{rows:,}", self._level(before), self._level(after)]
            for segment, rows, before, after, _ in segments.values
        ]
        caption = f"The {self._what}. Each was found in half of the rows, and held in the rest."
        sheets = [Sheet("Segments", caption, ["segment", "rows", other, "this model"], [body])]
        charts = []
        if len(table := self.tables["differences"]):
            shown = table.loc[table["mean"].abs().nlargest(MOST_ATTRIBUTES).index].sort_index()
            label = f"Part of the difference in the {self.stored['measure of differences']}"
            draw = partial(
                draw_bars, [Share(name, mean, 0) for name, mean, _ in shown.values], label
            )
            caption = (
                f"The mean over the rows {'of the segments ' * bool(body)}in which the models "
                f"differ. A positive part pushes them apart. {self.stored['about differences']}"
            )
            charts = [_chart("Which attributes account for it", draw, caption)]
        yield Section(f"Against {other}", text, charts, sheets * bool(body), [text][: not charts])

    def judge_drift(self) -> Finding:
        since, table = self.settings["since"], self.tables["drift"]
        since = _names([since]) if since else "the earlier rows"
        before, now = (self._level(self.facts[name]) for name in ("mean_before", "mean_now"))
        change = f"The {self._what} went from {before} to {now}."
        if (moved := table[table["detected"]][:_NAMED]).empty:
            return Finding([f"No drift was detected since {since}.", change])
        pushes = [
            f"{_names([name])} has pushed the score {'up' if shift > 0 else 'down'}."
            for name, shift in moved[["attribute", "shift"]].values
        ]
        lead = f"Since {since}, the rows have drifted, most in {_names(moved['attribute'][:1])}."
        return Finding([lead, change, *pushes])

    def show_drift(self) -> Iterator[Section]:
        table, measure, shift = self.tables["drift"], self.stored["measure"], self.facts["shift"]
        text = (
            f"From the {counted(int(self.facts['earlier_rows']), 'earlier row')} to these, the "
            f"mean {measure} moved by {Digits.for_size(abs(shift)).signed(shift)}. That is split "
            "here by attribute. A star marks a shift beyond chance, at 1% over all attributes."
        )
        shares = [
            Share(name + " *" * detected, shift, (high - shift) / MARGIN)
            for name, shift, _, high, _, detected in table[:MOST_ATTRIBUTES].values
        ]
        draw = partial(draw_bars, shares, f"Shift in the mean {measure}")
        chart = _chart("Drift by attribute", draw, "Lines are 95% intervals.")
        yield Section("Drift", text, [chart])


def _chart(title: str, draw: Any, caption: str) -> Chart:
    return Chart(title, lambda: draw().figure, caption)


def _effect(name: str, stored: Any, label: str) -> "Figure":
    levels: Any = stored["level"]
    if not (is_number := levels.dtype.kind == "f"):
        levels = pd.Categorical(levels, pd.unique(levels), ordered=bool(stored["has_order"][0]))
    table = Table.from_frame(pd.DataFrame({name: levels}), numeric=[name] * is_number)
    dots = Dots(table.attributes[0], table.codes[:, 0], stored["value"], stored["error"])
    return draw_effect(dots, label, str).figure
