"""Every command and public function, at a usual size and at ten times that.

Each runs in a new process, with a terminal for standard error. As a script, this takes the names
of jobs and workloads to keep to.
"""

import shlex
import sys
import tempfile
import warnings
from collections.abc import Callable, Container
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from launcher import MARK
from threadpoolctl import threadpool_limits
from timing import measure, timed
from workloads import WORKLOADS, Workload

import whycheck as wc

SCALES = 1, 10
MOST_SILENCE, MOST_GROWTH = 2, 20
"""In seconds; and as a factor, since ten times the rows also grow a forest's trees."""
_MODEL = "table.csv --target label --model model.joblib"
_RULE = "c1 == 'v2' xor x0 > 1"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
Beside = Callable[[Workload, int], tuple[str, float]]
"""Gives the name of a peer, and its CPU seconds for so many rows."""


class Job(NamedTuple):
    rows: int
    """How many it is asked about, at the usual size."""
    call: Callable[[Workload, int], Any] | None
    command: str
    beside: Beside | None = None
    has_model: bool = True


def fastest_values(given: Workload, rows: int) -> tuple[str, float]:
    """Time the quickest peer's SHAP values, which are path-dependent or use 100 background rows."""
    import shap

    model, table, few = given.model, given.table, min(rows, 200)
    if hasattr(model, "booster_"):
        name, work = "LightGBM", lambda: model.predict(table[:few], pred_contrib=True)
    elif hasattr(model, "coef_"):
        name, work, few = "shap", lambda: shap.LinearExplainer(model, table)(table[:rows]), rows
    elif hasattr(model[-1], "estimators_"):
        name, work = "shap", lambda: shap.TreeExplainer(model[-1])(model[0].transform(table[:few]))
    else:
        explainer, few = shap.Explainer(model.predict_proba, table), min(rows, 10)
        name, work = "shap", lambda: explainer(table[:few], silent=True)
    return name, timed(work, repeats=2)[1] * rows / few


def values_of_single_rows(given: Workload, rows: int) -> tuple[str, float]:
    name, seconds = fastest_values(given, 1)
    return name, seconds * rows


def values_of_the_table(given: Workload, rows: int) -> tuple[str, float]:
    return fastest_values(given, len(given.table))


def dice(given: Workload, rows: int) -> tuple[str, float]:
    """Time one counterfactual for each row, toward the next likeliest class."""
    from proofs import dice_for

    finder, as_text = dice_for(given.model, given.table)

    def search() -> None:
        for row in (given.table[n : n + 1] for n in range(min(rows, 3))):
            rival = int(given.model.predict_proba(row)[0].argsort()[-2])
            # It raises where it finds none.
            with suppress(Exception):
                finder.generate_counterfactuals(row.astype(as_text), 1, rival, random_seed=0)

    return "DiCE", timed(search)[1] * rows / min(rows, 3)


def model_alone(calls: Callable[[Workload, int], int]) -> Beside:
    """Time the model on as many rows as the job needs."""

    def beside(given: Workload, rows: int) -> tuple[str, float]:
        some = given.table.sample(20_000, replace=True, random_state=0)
        seconds = timed(partial(given.model.predict_proba, some), repeats=2)[1]
        return "the model", seconds * calls(given, rows) / len(some)

    return beside


def _levels_in_every_row(given: Workload, rows: int) -> int:
    return len(given.table) * min(given.table.iloc[:, 0].nunique(), 256)


def _queries_of_the_audit(given: Workload, rows: int) -> int:
    return int(wc.load("audit").table.query("metric == 'queries'")["value"].sum())


def _serve(given: Workload, rows: int) -> None:
    explainer = wc.Explainer(given.model, given.table, output=given.output)
    for row in given.table[:rows].to_dict("records"):
        explainer.values(row)
        # Each row is a call of its own, so no silence lasts beyond it.
        print(file=sys.stderr, flush=True)


def _about_rows(function: str, **options: Any) -> Callable[[Workload, int], Any]:
    def call(given: Workload, rows: int) -> Any:
        unit = {"output": given.output} if function == "explain" else {}
        arguments = {"background": given.table, **unit, **options}
        return getattr(wc, function)(given.model, given.table[:rows], **arguments)

    return call


def _pandas(work: Callable[[Workload], Any]) -> Beside:
    return lambda given, _: ("pandas", timed(partial(work, given), repeats=2)[1])


def _slope(model: Any, rows: Any, target: Any) -> Any:
    return rows * model.gradient(rows, target)


JOBS = {
    "explain": Job(
        100,
        _about_rows("explain", jobs=1),
        f"explain {_MODEL} --output {{output}} --rows {{span}} --csv --jobs 1",
        fastest_values,
    ),
    "Explainer": Job(10, _serve, "", values_of_single_rows),
    "reasons": Job(1, _about_rows("reasons"), f"reasons {_MODEL} --rows {{span}}", dice),
    "reason_codes": Job(
        10, _about_rows("reason_codes"), f"reason-codes {_MODEL} --rows {{span}}", dice
    ),
    "depends": Job(
        0,
        lambda given, _: wc.depends(given.model, given.table, on=given.table.columns[0]),
        f"depends {_MODEL} --on {{first}}",
        model_alone(_levels_in_every_row),
    ),
    "review": Job(
        0,
        lambda given, _: wc.review(
            given.model, given.table, unused=given.table.columns[:1], toward=1, jobs=1
        ),
        f"review {_MODEL} --unused {{first}} --toward 1 --jobs 1 --out review",
        values_of_the_table,
    ),
    "verify": Job(
        100,
        lambda given, rows: wc.verify(
            given.model, given.table[:rows], "values.npy", background=given.table, jobs=1
        ),
        "verify rows.csv values.npy --target label --model model.joblib --background table.csv "
        "--jobs 1",
        fastest_values,
    ),
    "audit": Job(
        10,
        lambda given, rows: wc.audit(given.model, given.table, max_rows=rows, jobs=1),
        f"audit {_MODEL} --max-rows {{rows}} --jobs 1 --out audit",
        model_alone(_queries_of_the_audit),
    ),
    "bench": Job(
        50,
        lambda _, rows: wc.bench(
            data="table.csv",
            rule="c0 == 'v0' xor c1 == 'v2'",
            max_rows=rows,
            repeats=1,
            folds=2,
            jobs=1,
        ),
        "bench --data table.csv --rule \"c0 == 'v0' xor c1 == 'v2'\" --max-rows {rows} "
        "--repeats 1 --folds 2 --jobs 1 --out bench",
        has_model=False,
    ),
    "encodings": Job(
        10,
        lambda _, rows: wc.compare_encodings(
            "table.csv", models="logistic", splits=2, particles=0, max_rows=rows, jobs=1
        ),
        "encodings table.csv --models logistic --splits 2 --particles 0 --max-rows {rows} --jobs 1",
        has_model=False,
    ),
    "report": Job(
        0, lambda *_: wc.load("bench").report("report.html"), "report bench", None, False
    ),
    "read_table": Job(
        0,
        lambda *_: wc.read_table("table.csv"),
        "inspect table.csv",
        _pandas(lambda _: pd.read_csv("table.csv")),
        has_model=False,
    ),
    "Rule": Job(
        0,
        lambda given, _: wc.Rule(_RULE).relevance(given.table),
        f'generate --data table.csv --rule "{_RULE}" --out gold.csv',
        _pandas(lambda given: given.table.eval("(c1 == 'v2') != (x0 > 1)")),
        has_model=False,
    ),
    "score": Job(0, None, "score gold.csv scores.csv", has_model=False),
    "scott_knott": Job(
        0,
        lambda given, _: wc.stats.scott_knott(given.table, "x0", "c3"),
        "",
        has_model=False,
    ),
    "check_explainer": Job(0, lambda *_: wc.check_explainer(_slope), "", has_model=False),
    "list": Job(0, None, "list", has_model=False),
}


def main(chosen: Container[str] = ()) -> bool:
    """Every command and function, beside a peer or the model itself."""
    warnings.simplefilter("ignore")
    jobs = [name for name in JOBS if name in chosen] or list(JOBS)
    lines = []
    for workload in [name for name in WORKLOADS if name in chosen] or WORKLOADS:
        for scale in [scale for scale in SCALES if f"{scale}x" in chosen] or SCALES:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                _write_files(given := WORKLOADS[workload](scale), scale)
                for job in (job for job in jobs if JOBS[job].has_model or workload == "booster"):
                    line = {"job": job, "workload": workload, "scale": scale}
                    lines.append(line | _time(job, given, JOBS[job].rows * scale))
                    print(*(f"{n:.3g}" if isinstance(n, float) else n for n in lines[-1].values()))
    table = pd.DataFrame(lines).set_index(["job", "workload", "scale"]).unstack()
    print(table.to_string(float_format="{:.3g}".format, na_rep=""))
    growth = table["python"].max(axis=1) / table["python"].min(axis=1).clip(lower=0.1)
    return bool(table["silence"].max(axis=None) <= MOST_SILENCE and growth.max() <= MOST_GROWTH)


def _write_files(given: Workload, scale: int) -> None:
    given.save(Path())
    rows = given.table[: JOBS["verify"].rows * scale]
    rows.to_csv("rows.csv", index=False)
    found = wc.explain(given.model, rows, background=given.table, output=given.output)
    np.save("values.npy", found.values)
    scores = np.random.default_rng(0).normal(size=given.table.shape)
    pd.DataFrame(scores, columns=given.table.columns).to_csv("scores.csv", index=False)


def _time(name: str, given: Workload, rows: int) -> dict[str, Any]:
    job, used, line = JOBS[name], [], {"python": np.nan, "command": np.nan}
    if job.command:
        fields = {"output": given.output, "first": given.table.columns[0], "rows": rows}
        flags = shlex.split(job.command.format(span=f"0-{rows - 1}", **fields))
        used.append(measure("-m", "whycheck", *flags, **_ONE_THREAD))
        line["command"] = used[-1].cpu
    if job.call:
        used.append(measure(__file__, "--call", name, rows, **_ONE_THREAD))
        line["python"] = float(used[-1].printed)
    peer, seconds = job.beside(given, rows) if job.beside else ("", np.nan)
    return line | {
        "megabytes": max(each.megabytes for each in used),
        "silence": max(each.silence for each in used),
        "peer": peer,
        "its time": seconds,
    }


def _call(name: str, rows: int) -> None:
    """Print the CPU time of a call. A quick one is repeated, to leave out loading compiled code."""
    warnings.simplefilter("ignore", wc.Notice)
    work = partial(JOBS[name].call, joblib.load("workload.joblib"), rows)
    for public in wc.__all__:
        getattr(wc, public)
    print(MARK, file=sys.stderr, flush=True)
    seconds = timed(work)[1]
    print(MARK, file=sys.stderr, flush=True)
    print(timed(work)[1] if seconds < 3 else seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        _call(sys.argv[2], int(sys.argv[3]))
    else:
        with threadpool_limits(1):
            sys.exit(not main(sys.argv[1:]))
