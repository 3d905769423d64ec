"""The verdict and the report of a stored verification."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed, shortened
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
from whycheck.report.plots import Panel, agreement_plot
from whycheck.runs.run import Run
from whycheck.studies.verify import record

_SAMPLE = " against the 100 background rows that shap keeps"
_RESCALED = ", rescaled as shap's are"
_VARIANTS = {
    "sample": _SAMPLE,
    "rescaled": _RESCALED,
    "rescaled sample": _SAMPLE + _RESCALED,
    "balanced": " with the classes balanced",
}
_MOST_POINTS, _MOST_PANELS, _MOST_ATTRIBUTES = 600, 6, 30
_SHAP_BASE = (
    "The base value is off by {low:.3g}, as shap's is under the exponential loss. The attributions "
    "are right."
)
_BASE_MARGIN = (
    "The base value adds an offset of {low:.3g} to {high:.3g} to the model's output, as XGBoost's "
    "`base_margin` does. The attributions add up without it. The offset came with the rows, not "
    "the model, so it is no part of this verdict."
)
_ABOUT_SUMS = "Each point is a row. Sound ones lie on the line, and those that miss it are crosses."
_SCOPE = (
    "A pass says that the values belong to this model and these rows, and lie as close to the true "
    "values as the verdict says. It does not say that the model is right or fair."
)


def verify_verdict(run: Run) -> Verdict:
    if not run.parts:
        return Verdict([Finding(["Not verified: the checks have not been made yet."])])
    return _Report(run).verdict()


def verify_document(run: Run, verdict: Verdict) -> Document:
    settings, report = run.manifest.settings, _Report(run)
    subject = f"`{settings['attributions']}` against `{settings['model']}`"
    if run.parts:
        subject += f", on {report.count_rows('rows')}"
    body = report.checks[["check", "status", "finding"]].to_numpy().tolist()
    document = run_document(
        run,
        "Can these attributions be trusted?",
        f"{subject}.",
        verdict,
        brief=[],
        evidence=report.evidence if run.parts else list,
        scope=_SCOPE,
        notes=[],
        setbacks=[
            f"`{name}`: {status}. {text}" for name, status, text in body if status != "passed"
        ],
    )
    # The table of checks already says what the notes would.
    sheet = Sheet("Checks", "", ["check", "result", "finding"], [body], 3)
    return replace(document, brief=[Section(sheets=[sheet])]) if run.parts else document


class _Report:
    """Words and draws what a run stored."""

    def __init__(self, run: Run) -> None:
        self.run, self.arrays, self.checks = run, record.arrays_of(run), record.checks_table(run)
        self.facts = dict(zip(run.table["metric"], run.table["value"], strict=True))
        self.statuses = dict(zip(self.checks["check"], self.checks["status"], strict=True))
        self.passed = record.has_passed(run)
        self.has_sums = self.statuses.get("adds_up") != "left out"
        self.has_background = run.manifest.settings["background"] is not None

    def count_rows(self, fact: str) -> str:
        return counted(int(self.facts[fact]), "row")

    def verdict(self) -> Verdict:
        if "complete" not in self.statuses:
            return Verdict([Finding([*self._of_earlier_release()])], is_failure=not self.passed)
        findings = self.checks.set_index("status")["finding"]
        doubts, unmade = (findings[findings.index == status] for status in ("doubtful", "not made"))
        if "failed" in self.statuses.values():
            worst = record.worst_rows(self.run)["row"][:5]
            sentences = [
                f"Failed. Likely cause: {self.arrays['cause_text']}",
                f"The worst {'rows are' if len(worst) > 1 else 'row is'} {listed(worst)}.",
                self._meaning(),
            ]
        elif len(doubts):
            sentences = ["Not verified.", *doubts]
        elif len(unmade):
            opening = f"Not verified: {counted(len(unmade), 'check')} could not be made."
            sentences = [opening, *dict.fromkeys(unmade), self._meaning()]
        else:
            scaled = "" if self.has_sums else ", once scaled,"
            sentences = [
                f"Passed: the values of {self.count_rows('rows')} fit this model.",
                self._meaning(),
                f"They differ{scaled} by {self.facts['difference']:.1%} from {self._truth()}, and "
                f"have another top attribute in {self.facts['top_differs']:.1%} of the "
                f"{self.count_rows('rows_compared')} compared.",
            ]
        return Verdict([Finding(sentences)], list(self._remarks()), is_failure=not self.passed)

    def _of_earlier_release(self) -> Iterator[str]:
        yield "An earlier release made this run, and its verdict is no longer computed."
        if self.passed:
            yield "The values passed its looser checks. Do not rely on them until verified again."
        else:
            yield "The values did not pass its checks."
        if self.arrays["cause"]:
            yield f"Likely cause: {self.arrays['cause_text']}"

    def _truth(self) -> str:
        """Say what the stored values were compared with."""
        variant, name = str(self.arrays.get("variant", "")), "exact Shapley values"
        if variant == "path":
            return "the model's own path-dependent values"
        if not self.arrays["is_exact"]:
            error = self.facts["own_error"]
            name = f"estimated Shapley values (which are about {error:.0%} off themselves)"
        if not self.has_background and "sample" not in variant:
            name += " against these rows alone"
        return name + _VARIANTS.get(variant, "")

    def _meaning(self) -> str:
        unit, toward = self.arrays["unit"], self.arrays["toward"]
        meaning = f"the model's {unit}" + (f", toward {toward}" if toward else "")
        # After a list of rows, "they" would be those rows.
        subject = "They" if self.passed else "The values"
        if self.statuses["adds_up"] == "passed":
            return f"{subject} are in {meaning}."
        is_open = all(self.run.manifest.settings[name] is None for name in ("output", "toward"))
        return f"{subject} were compared with {meaning}{', which fits them best' * is_open}."

    def _remarks(self) -> Iterator[str]:
        arrays = self.arrays
        if not self.has_sums:
            yield (
                "The sums were not checked, and the other limits are wide. So values of an older "
                "model, or with a fault in a small attribute, would pass too."
            )
        if arrays["variant"] and self.passed:
            yield (
                f"They are {arrays['plain_difference']:.0%} off the Shapley values against the "
                "whole background, which `explain` gives, since a library defines them in its own "
                "way."
            )
        if len(arrays.get("offsets", ())):
            low, high = arrays["offsets"]
            yield (_SHAP_BASE if low == high else _BASE_MARGIN).format(low=low, high=high)
        if len(near := arrays["labels"][arrays["on_splits"]]):
            yield (
                f"In {counted(len(near), 'row')} ({listed(near, 5)}), a number lies on a split, "
                "and the values add up to the output on its other side. shap crosses such a split "
                "by rounding it to single precision."
            )
        differs = "failed" in self.statuses.values() or arrays["cause"] in ("background", "method")
        if differs and self.statuses["adds_up"] != "failed" and not self.has_background:
            yield (
                "No background was given, so the rows were compared with each other. If they are "
                "unlike the rows that the explainer used, give those as the background."
            )

    def evidence(self) -> Iterator[Section]:
        arrays, model = self.arrays, self.run.manifest.model
        yield Section("Checks", sheets=list(self._check_sheets()))
        text = (
            f"The true values are {self._truth()}, in the model's {arrays['unit']}, for "
            f"{self.count_rows('rows_compared')}. The background has "
            f"{self.count_rows('background_rows')}. Another background or method moves sound "
            "values a little off the line."
        )
        text += "" if self.has_sums else " The stored values are scaled to the same overall size."
        yield Section("Stored and true values", text, charts=list(self._charts()))
        yield Section("Attributes", sheets=[self._attributes()])
        yield Section("Worst rows", sheets=[self._worst()])
        facts = {
            "model": f"{model.name}, {model.library} {model.version}".strip(" ,") if model else "",
            "stored as": str(arrays["layout"]),
            "unit": str(arrays["unit"]),
            "toward": str(arrays["toward"]),
        }
        for kind, named in self.run.manifest.fingerprints.items():
            facts[f"fingerprint of the {kind}"] = next(iter(named.values()))[:16]
        yield Section(
            "What was checked", facts={name: text for name, text in facts.items() if text}
        )

    def _check_sheets(self) -> Iterator[Sheet]:
        """Yield two tables, since words and numbers side by side are too wide for a phone."""
        table = self.checks.to_numpy()
        words = [[check, status, finding.replace("`", "")] for check, status, *_, finding in table]
        numbers = [[check, _number(value), _number(limit)] for check, *_, value, limit, _ in table]
        text = "The sums of all rows are checked. The other checks compare values with true ones."
        yield Sheet("Checks", text, ["check", "result", "finding"], [words], 3)
        terms = {name: metric.text for name, metric in record.CHECKS.items()}
        text = "Whatever its value, `follows` does not pass if its finding names another fault."
        yield Sheet("Values and limits", text, ["check", "value", "limit"], [numbers], terms=terms)

    def _charts(self) -> Iterator[Chart]:
        arrays, unit, names = self.arrays, self.arrays["unit"], self.arrays["attributes"].tolist()
        if self.has_sums:
            outputs, misses = arrays["outputs"], arrays["misses"]
            # The worst are always among the points.
            some = np.random.default_rng(0).permutation(len(misses))[:_MOST_POINTS]
            some = np.union1d(some, np.argsort(-np.abs(misses))[:20])
            panel = Panel("", outputs[some], (outputs + misses)[some], arrays["is_off"][some])
            draw = partial(agreement_plot, [panel], f"the model's {unit}", "base value + sum")
            yield Chart("Do the values add up?", draw, _ABOUT_SUMS)
        stored, exact = (values[:_MOST_POINTS] for values in record.centred_values(arrays))
        shown = record.attributes_table(self.run).sort_values(
            "at_fault", ascending=False, kind="stable"
        )
        panels = [
            Panel(names[n], exact[:, n], stored[:, n], np.full(len(exact), arrays["is_faulty"][n]))
            for n in map(names.index, shown["attribute"][:_MOST_PANELS])
        ]
        yield Chart(
            "Does each attribute follow the model?",
            partial(agreement_plot, panels, "true value", "stored value"),
            "Any attribute at fault, in crosses, and then the largest. Means are subtracted.",
        )

    def _attributes(self) -> Sheet:
        arrays, table = self.arrays, record.attributes_table(self.run)
        spec = _alike(table[["stored", "true", "difference"]])
        usual = "not judged" if self.statuses["follows"] == "not made" else "within limits"
        doubtful = set(arrays["attributes"][arrays["is_doubtful"]])
        shown = table[(table.index < _MOST_ATTRIBUTES) | table["at_fault"]]
        body = []
        for name, *sizes, correlation, at_fault in shown.to_numpy():
            result = "at fault" if at_fault else "doubtful" if name in doubtful else usual
            numbers = [*(_number(size, spec) for size in sizes), _number(correlation, "z.2f")]
            body.append([shortened(name), result, *numbers])
        caption = f"How much each varies from row to row, in the model's {arrays['unit']}."
        if len(np.unique(arrays["rows"][arrays["compared"]])) < self.facts["rows_compared"]:
            caption += " These figures are for a sample of the compared rows, with the worst."
        if len(shown) < len(table):
            caption += f" The other {len(table) - len(shown):,} are in `attributes.csv`."
        header = ["attribute", "result", "stored", "true", "difference", "correlation"]
        terms = {
            "stored, true": "The standard deviation of its values.",
            "difference": "The standard deviation of the stored value less the true one.",
        }
        return Sheet("Attributes", caption, header, [body], 2, terms=terms)

    def _worst(self) -> Sheet:
        table = record.worst_rows(self.run)
        texts = ["row", "toward"] if len(self.arrays["classes"]) else ["row"]
        if self.statuses["adds_up"] == "failed":
            caption = "Those whose sums, with the base value, lie furthest from the model's output."
            table["miss"] = table["sum"] - table["output"]
            numbers = ["output", "sum", "miss"]
        else:
            caption = "Those that differ most from the true values, and the attribute that does so."
            texts, numbers = [*texts, "attribute"], ["stored", "true"]
        spec = _alike(table[numbers])
        body = [
            [*(shortened(row[name]) for name in texts), *(_number(row[n], spec) for n in numbers)]
            for row in table.to_dict("records")
        ]
        return Sheet("Worst rows", caption, [*texts, *numbers], [body], len(texts))


def _number(value: float, spec: str = "z.3g") -> Cell:
    return None if np.isnan(value) else Number(value, spec)


def _alike(numbers: pd.DataFrame) -> str:
    """Return a format that gives the largest number four digits, and all the same decimals."""
    decimals = 3 - math.floor(math.log10(np.abs(numbers.to_numpy(float)).max() or 1))
    return f"z,.{max(decimals, 0)}f" if abs(decimals) < 10 else "z.3e"
