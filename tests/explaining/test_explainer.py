"""An `Explainer` as a server uses it: many requests, threads, forks, pickles and bad input."""

import gc
import json
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from families import brute_force, filled, labels_of, lgbm, onehot, tables
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import whycheck as wc
from whycheck.explaining import explainer as module
from whycheck.explaining import prepared
from whycheck.shapley import tables as leaf_tables

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
TRAIN, SCORE, OTHERS = tables(3)
LABELS = labels_of(SCORE, 2)
BOOSTER = lgbm().fit(TRAIN, LABELS)
ROW = OTHERS.iloc[5].to_dict()
MODELS = {
    "booster": lambda: BOOSTER,
    "three classes": lambda: lgbm().fit(TRAIN, labels_of(SCORE, 3)),
    "threshold": lambda: FixedThresholdClassifier(lgbm(), threshold=0.3).fit(TRAIN, LABELS),
    "forest": lambda: onehot(RandomForestClassifier(5, random_state=0)).fit(TRAIN, LABELS),
    "logistic": lambda: filled(LogisticRegression()).fit(TRAIN, LABELS),
    "function": lambda: lambda rows: BOOSTER.predict_proba(rows),
}


@pytest.fixture(scope="module")
def explainer():
    return wc.Explainer(BOOSTER, TRAIN, output="logit")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("output", ["probability", "logit"])
def test_every_form_of_row_gets_the_answers_of_a_single_call(name, output, monkeypatch):
    model, rows, options = MODELS[name](), OTHERS[:6], {"output": output, "target": "predicted"}
    expected = wc.explain(model, rows, background=TRAIN[:200], **options)
    why = wc.reasons(model, rows[2:4], background=TRAIN[:200])
    explainer = wc.Explainer(model, TRAIN[:200], **options)
    monkeypatch.delattr(prepared, "parse_model")
    assert explainer.attributes == list(TRAIN)
    records = rows.to_dict("records")
    for form in (rows, rows[rows.columns[::-1]].assign(id=1), records, rows.to_numpy(object)):
        np.testing.assert_allclose(explainer.values(form), expected.values, atol=1e-9)
    for form in (records[3], rows.iloc[3], rows.to_numpy(object)[3]):
        np.testing.assert_allclose(explainer.values(form), expected.values[3:4], atol=1e-9)
    found = explainer.explain(rows)
    for field in ("base", "output", "predicted", "target"):
        pd.testing.assert_series_equal(getattr(found, field), getattr(expected, field))
    assert (str(found), found.notices) == (str(expected), expected.notices)
    pd.testing.assert_frame_equal(explainer.reasons(rows[2:4]).to_frame(), why.to_frame())


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({name: ROW[name] for name in ("town", "age", "plan")}, "lack amount"),
        ([ROW, {"town": "t01"}], "lack amount"),
        (ROW | {"age": "old"}, "`age` holds numbers"),
        (ROW | {"age": ""}, "`age` holds numbers"),
        (ROW | {"age": 10**400}, "too large"),
        (ROW | {"age": [1, 2]}, "`age` does not hold one value"),
        (ROW | {"town": {"a": 1}}, "one value"),
        (np.zeros(3), "array of 3 columns"),
        ([], "no columns|no rows"),
        ("text", "must be"),
        (None, "must be"),
    ],
)
def test_a_bad_request_gets_a_clear_error_and_spoils_no_later_one(request_, message, explainer):
    before = explainer.values(ROW)
    with pytest.raises(wc.InputError, match=message):
        explainer.values(request_)
    assert (explainer.values(ROW) == before).all()


@pytest.mark.parametrize(
    "odd",
    [
        {"town": "nowhere"},
        {"town": "nowhere", "tags": [1]},
        {"age": None},
        {"age": np.inf},
        {"age": "1.5"},
    ],
)
def test_an_odd_value_gets_the_models_own_treatment(odd, explainer):
    frame = pd.DataFrame([ROW | odd])[list(ROW)]
    frame = frame.astype({"age": float, "town": "category", "plan": "category"})
    found = explainer.explain(ROW | odd)
    assert found.base[0] + explainer.values(ROW | odd).sum() == pytest.approx(
        BOOSTER.predict(frame, raw_score=True)[0]
    )
    assert any("town=nowhere" in notice for notice in found.notices) == ("town" in odd)


@pytest.mark.parametrize("dtype", ["int64", "Int32"])
@pytest.mark.parametrize("name", ["booster", "forest"])
def test_fractions_and_gaps_among_whole_numbers_are_prepared_for_once(name, dtype, monkeypatch):
    train = TRAIN.astype({"age": dtype})
    forest = filled(RandomForestRegressor(4, max_depth=5, random_state=0))
    model = lgbm("Regressor") if name == "booster" else forest
    explainer = wc.Explainer(model.fit(train, SCORE), train[:40])
    rows = TRAIN[:8].assign(age=[0.5, 0.500001, -1.5, 0.25, np.nan, 1, 1e9 + 0.5, -0.75])
    expected = brute_force(model.predict, rows, TRAIN[:40])[0][..., 0]
    first, *others = rows.to_dict("records")
    found = [explainer.values(first)]
    monkeypatch.delattr(prepared.PreparedModel, "with_levels_of")
    found += map(explainer.values, others)
    np.testing.assert_allclose(np.vstack(found), expected, atol=1e-9)


def test_threads_get_the_answers_of_one(explainer):
    def answer(position):
        row = OTHERS.iloc[position].to_dict() | ({"town": "new"} if position % 20 == 0 else {})
        return (
            explainer.values(row).tolist(),
            str(explainer.reasons(row)),
            str(explainer.explain(row)),
        )

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(answer, range(60)))
    assert together == list(map(answer, range(60)))


FORKED = """
import os, signal, lightgbm, numpy as np, pandas as pd, whycheck as wc
table = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 3)), columns=list("abc"))
model = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=2, verbose=-1).fit(table, table["a"] > 0)
explainer = wc.Explainer(model, table, output="logit")
def answer():
    return explainer.values(table[:9]).tolist(), str(explainer.reasons(table[:2]))
expected = answer()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(answer() != expected)
raise SystemExit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.slow_process
def test_a_forked_process_can_ask_a_model_that_used_openmp():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    assert subprocess.run([sys.executable, "-c", FORKED], env=environment).returncode == 0


def test_a_pickle_serves_the_same_version_alone(monkeypatch):
    weights = np.arange(len(TRAIN)) + 1
    original = wc.Explainer(lambda rows: rows["age"].fillna(0) ** 2, TRAIN, weights=weights)
    weights[:100] = 0
    content = pickle.dumps(original)
    assert (pickle.loads(content).values(ROW) == original.values(ROW)).all()
    monkeypatch.setattr(module, "version", lambda name: "9.9")
    with pytest.raises(
        wc.InputError, match=rf"pickled by whycheck {wc.__version__}, and this is 9\.9"
    ):
        pickle.loads(content)


def test_memory_does_not_grow_with_requests(explainer):
    def serve(first):
        for number in range(first, first + 60):
            row = (
                ROW | {"age": number / 97} | ({"town": f"new {number}"} if number % 30 == 0 else {})
            )
            explainer.values(row), explainer.explain(row, seed=number)
            explainer.reasons(row, only={"amount": f"..{number}"})
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        sizes = [serve(first) for first in (0, 100, 200)]
    finally:
        tracemalloc.stop()
    assert sizes[2] - sizes[1] < 30_000


def test_a_methods_samples_of_the_background_are_not_kept(explainer):
    sizes, method = [], "exact_shapley(background=600, summary=rows)"
    tracemalloc.start()
    try:
        for seed in range(31):
            explainer.explain(ROW, method=method, seed=seed)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    # Each sample takes over 10,000 bytes.
    assert sizes[-1] - sizes[0] < 100_000


@pytest.mark.parametrize("cap", [0, 100_000, 1_000_000, 2**28])
def test_leaf_tables_keep_under_their_cap_and_change_no_value(cap, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 8)))
    forest = RandomForestClassifier(3, random_state=0).fit(table, np.sin(table).sum(axis=1) > 0)
    monkeypatch.setattr(leaf_tables, "_PATTERNS_PER_CHUNK", 2_000)
    expected = wc.explain(forest, table[:40], background=table).values
    monkeypatch.setattr(leaf_tables, "MOST_KEPT_BYTES", cap)
    explainer = wc.Explainer(forest, table)
    kept = [counts for counts, _ in explainer._exact.solver.tables.kept.values()]
    size = sum(
        counts.patterns.nbytes + counts.weights.nbytes + counts.lines.nbytes for counts in kept
    )
    assert min(cap, 1_000_000) / 3 <= size <= cap
    assert (explainer.values(table[:40]) == expected).all(axis=None)
    assert (explainer.values(table[7:8]) == expected[7:8]).all(axis=None)


def serving_example(start):
    """The manual's block that starts so, after the first, which makes the explainer."""
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")
    first, *others = re.findall(r"```python\n(.*?)```", page, re.S)
    return first, next(code for code in others if code.startswith(start))


def test_the_manuals_web_handler_gives_four_threads_the_values_of_one_batch():
    first, code = serving_example("import json")
    exec(first + code.partition("# Try it")[0], names := {})
    names["Handler"].log_message = lambda *_: None
    rows = names["train"].sample(10_000, replace=True, random_state=0)

    def ask(body):
        with urlopen(names["address"], body.encode()) as response:
            return list(json.load(response).values())

    try:
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(ask, rows.to_json(orient="records", lines=True).splitlines()))
        with pytest.raises(HTTPError, match="400"):
            ask('{"age": "30-39"}')
    finally:
        names["server"].shutdown()
        names["server"].server_close()
    assert answers == names["explainer"].values(rows).tolist()


@pytest.mark.slow_process
def test_partitions_on_a_cluster_get_the_values_of_one_call(capsys):
    pytest.importorskip("dask.dataframe")
    first, code = serving_example("import dask")
    exec(first + code.replace("print(", "found = ("), names := {"__name__": "example"})
    assert (names["found"].to_numpy() == names["explainer"].values(names["train"])).all()


@pytest.mark.slow_process
def test_the_first_compilation_is_announced(tmp_path):
    (tmp_path / "rows.csv").write_text("a,y\n" + "0,no\n1,yes\n" * 60)
    command = [sys.executable, "-m", "whycheck", "explain", "rows.csv", "--model", "logistic"]
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        "text": True,
    }
    first, second = (
        subprocess.run(
            [*command, "--target", "y", "--output", "logit"],
            capture_output=True,
            check=True,
            **options,
        )
        for _ in range(2)
    )
    assert ("compiling" in first.stderr, "compiling" in second.stderr) == (True, False)
