"""The report of a verification."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import counted, shortened
from whycheck.report.document import (
    Cell,
    Chart,
    Document,
    Number,
    Section,
    Sheet,
    Verdict,
    run_document,
)
from whycheck.report.plots import Panel, agreement_plot
from whycheck.runs.run import Run
from whycheck.studies.verify.analysis import (
    CHECKS,
    arrays_of,
    attributes_table,
    centred_values,
    checks_table,
    facts_of,
    status_of,
    worst_rows,
)
from whycheck.studies.verify.verdict import true_values_name
from whycheck.tables.stored import Arrays

_MOST_POINTS, _MOST_PANELS, _MOST_ATTRIBUTES = 600, 6, 30
_SCOPE = (
    "A pass says that the values belong to this model and these rows, and lie as close to the true "
    "values as the verdict says. It does not say that the model is right or fair."
)


def verify_document(run: Run, verdict: Verdict) -> Document:
    settings, arrays = run.manifest.settings, arrays_of(run)
    subject = f"`{settings['attributions']}` against `{settings['model']}`"
    brief, setbacks = [], []
    if arrays:
        subject += f", on {counted(int(facts_of(run)['rows']), 'row')}"
        checks = checks_table(run)
        body = checks[["check", "status", "finding"]].to_numpy().tolist()
        brief = [Section(sheets=[Sheet("Checks", "", ["check", "result", "finding"], [body], 3)])]
        open_checks = checks[checks["status"] != "passed"].itertuples()
        setbacks = [f"`{each.check}`: {each.status}. {each.finding}" for each in open_checks]
    document = run_document(
        run,
        "Can these attributions be trusted?",
        f"{subject}.",
        verdict,
        brief=brief,
        evidence=lambda: _evidence(run, arrays) if arrays else [],
        scope=_SCOPE,
        notes=[],
        setbacks=setbacks,
    )
    # The table of checks already says what the notes would.
    return replace(document, brief=brief) if arrays else document


def _evidence(run: Run, arrays: Arrays) -> Iterator[Section]:
    yield Section("Checks", sheets=list(_checks(run)))
    yield Section("Stored and true values", _truth(run, arrays), charts=list(_charts(run, arrays)))
    yield Section("Attributes", sheets=[_attributes(run, arrays)])
    yield Section("Worst rows", sheets=[_worst(run, arrays)])
    model = run.manifest.model
    facts = {
        "model": f"{model.name}, {model.library} {model.version}".strip(" ,") if model else "",
        "stored as": str(arrays["layout"]),
        "unit": str(arrays["unit"]),
        "toward": str(arrays["toward"]),
    }
    for kind, named in run.manifest.fingerprints.items():
        facts[f"fingerprint of the {kind}"] = next(iter(named.values()))[:16]
    yield Section("What was checked", facts={name: text for name, text in facts.items() if text})


def _number(value: float, spec: str = "z.3g") -> Cell:
    return None if np.isnan(value) else Number(value, spec)


def _alike(numbers: pd.DataFrame) -> str:
    """A format that gives the largest of these numbers four digits, and all the same decimals."""
    decimals = 3 - math.floor(math.log10(np.abs(numbers.to_numpy(float)).max() or 1))
    return f"z,.{max(decimals, 0)}f" if abs(decimals) < 10 else "z.3e"


def _checks(run: Run) -> Iterator[Sheet]:
    """Two tables, since words and numbers side by side are too wide for a phone."""
    table = checks_table(run).to_numpy()
    words = [[check, status, finding.replace("`", "")] for check, status, *_, finding in table]
    numbers = [[check, _number(value), _number(limit)] for check, *_, value, limit, _ in table]
    caption = "The sums of all rows are checked. The other checks compare values with true ones."
    yield Sheet("Checks", caption, ["check", "result", "finding"], [words], 3)
    terms = {name: metric.text for name, metric in CHECKS.items()}
    caption = "Whatever its value, `follows` does not pass if its finding names another fault."
    yield Sheet("Values and limits", caption, ["check", "value", "limit"], [numbers], terms=terms)


def _truth(run: Run, arrays: Arrays) -> str:
    facts = facts_of(run)
    rows, background = (counted(int(facts[n]), "row") for n in ("rows_compared", "background_rows"))
    scaled = " The stored values are scaled to the same overall size."
    return (
        f"The true values are {true_values_name(run, arrays)}, in the model's {arrays['unit']}, "
        f"for {rows}. The background has {background}. Another background or method moves sound "
        "values a little off the line."
    ) + (scaled if status_of(arrays, "adds_up") == "left out" else "")


def _charts(run: Run, arrays: Arrays) -> Iterator[Chart]:
    if status_of(arrays, "adds_up") != "left out":
        outputs, misses = arrays["outputs"], arrays["misses"]
        # The worst are always among the points.
        some = np.random.default_rng(0).permutation(len(misses))[:_MOST_POINTS]
        some = np.union1d(some, np.argsort(-np.abs(misses))[:20])
        panel = Panel("", outputs[some], (outputs + misses)[some], arrays["is_off"][some])
        yield Chart(
            "Do the values add up?",
            partial(agreement_plot, [panel], f"the model's {arrays['unit']}", "base value + sum"),
            "Each point is a row. Sound ones lie on the line, and those that miss it are crosses.",
        )
    stored, exact = (each[:_MOST_POINTS] for each in centred_values(arrays))
    shown = attributes_table(run).sort_values("at_fault", ascending=False, kind="stable")
    places = map(arrays["attributes"].tolist().index, shown["attribute"][:_MOST_PANELS])
    panels = [
        Panel(
            str(arrays["attributes"][n]),
            exact[:, n],
            stored[:, n],
            np.full(len(exact), arrays["is_faulty"][n]),
        )
        for n in places
    ]
    yield Chart(
        "Does each attribute follow the model?",
        partial(agreement_plot, panels, "true value", "stored value"),
        "Any attribute at fault, in crosses, and then the largest. Means are subtracted.",
    )


def _attributes(run: Run, arrays: Arrays) -> Sheet:
    table = attributes_table(run)
    spec = _alike(table[["stored", "true", "difference"]])
    usual = "not judged" if status_of(arrays, "follows") == "not made" else "within limits"
    doubtful = set(arrays["attributes"][arrays["is_doubtful"]])
    shown = table[(table.index < _MOST_ATTRIBUTES) | table["at_fault"]]
    body = [
        [
            shortened(name),
            "at fault" if at_fault else "doubtful" if name in doubtful else usual,
            *(_number(each, spec) for each in sizes),
            _number(correlation, "z.2f"),
        ]
        for name, *sizes, correlation, at_fault in shown.to_numpy()
    ]
    caption = f"How much each varies from row to row, in the model's {arrays['unit']}."
    if len(np.unique(arrays["rows"][arrays["compared"]])) < facts_of(run)["rows_compared"]:
        caption += " These figures are for a sample of the compared rows, with the worst."
    if len(shown) < len(table):
        caption += f" The other {len(table) - len(shown):,} are in `attributes.csv`."
    header = ["attribute", "result", "stored", "true", "difference", "correlation"]
    terms = {
        "stored, true": "The standard deviation of its values.",
        "difference": "The standard deviation of the stored value less the true one.",
    }
    return Sheet("Attributes", caption, header, [body], 2, terms=terms)


def _worst(run: Run, arrays: Arrays) -> Sheet:
    table = worst_rows(run)
    texts = ["row", "toward"] if len(arrays["classes"]) else ["row"]
    if status_of(arrays, "adds_up") == "failed":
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
