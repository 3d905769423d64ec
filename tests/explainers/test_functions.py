"""Other people's explainers."""

import importlib
import sys
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, SMALL_FLAGS, explain, make_case, mixed_frame, random_network

import whycheck as wc
from whycheck.plugins.fingerprint import fingerprint_code


@pytest.fixture
def case():
    frame, groups = mixed_frame()
    return make_case(random_network(9, classes=3), frame, slice(0, 20), groups=groups)


def gradient_times_input(model, rows):
    return rows * model.gradient(rows, model.predict(rows))


def reordered(model, rows, target):
    return (rows * model.gradient(rows.iloc[:, ::-1], target)).iloc[::-1, ::-1]


def numbered(model, rows):
    return pd.DataFrame(gradient_times_input(model, rows).to_numpy()).iloc[:, ::-1]


def by_attribute(model, rows, *, groups):
    by_column = gradient_times_input(model, rows)
    return np.column_stack([by_column[columns].sum(axis=1) for columns in groups.values()])


def from_the_layers(model, rows, **offered):
    jacobian, values = np.eye(rows.shape[1]), rows.to_numpy()
    for weights, biases in model.layers[:-1]:
        values = np.maximum(values @ weights + biases, 0)
        jacobian = jacobian @ weights * (values > 0)[:, None]
    return rows * np.einsum("rij,jr->ri", jacobian, model.layers[-1][0][:, offered["target"]])


@pytest.mark.parametrize(
    "function", [gradient_times_input, reordered, numbered, by_attribute, from_the_layers]
)
def test_a_function_equals_the_built_in_method_that_it_restates(case, function):
    np.testing.assert_allclose(explain(function, case), explain("gradient_x_input", case))


def test_a_function_cannot_disturb_the_next_explainer(case):
    def vandal(model, rows, background, target):
        rows.iloc[:], background.iloc[:], target[:] = 0, 0, 0
        model.layers[0][0][:] = 0
        return rows

    before = explain("deeplift", case)
    explain(vandal, case)
    np.testing.assert_array_equal(explain("deeplift", case), before)


def test_a_faulty_explainer_fails_its_own_cells_and_the_rest_finishes():
    def declines(model, rows):
        raise wc.NotSupported("needs trees")

    faulty = {
        "ZeroDivisionError at test_functions.py, line": lambda model, rows: 1 / 0,
        "SystemExit": lambda model, rows: sys.exit(3),
        "returned None": lambda model, rows: None,
        "NaN or infinity in 128": lambda model, rows: rows * np.nan,
        "shape (128, 3), not (128, 8)": lambda model, rows: np.ones((len(rows), 3)),
        "returned the columns xf1": lambda model, rows: rows.add_prefix("x"),
    }
    result = wc.bench(**SMALL, explainers=[*faulty.values(), declines, "lime"])
    cells = result.table.query("metric == 'exact_match' and fold == 0")
    assert cells["status"].tolist() == ["failed"] * 6 + ["skipped", "ok"]
    for reason, note in zip([*faulty, "needs trees", ""], cells["note"], strict=True):
        assert reason in note
    assert cells["value"].isna().tolist() == [True] * 7 + [False]
    assert result.summary().query("metric == 'exact_match'")["failed"].tolist() == [2] * 6 + [0, 0]
    assert result.verdict.startswith("lime finds")


def test_attributions_toward_one_class_fail_unless_the_function_takes_the_target():
    def toward_one(model, rows):
        return rows * (model.gradient(rows, 1) - model.gradient(rows, 0))

    def toward_zero(model, rows):
        return -toward_one(model, rows)

    def knowingly(model, rows, target):
        return toward_one(model, rows)

    explainers = [toward_one, toward_zero, knowingly, gradient_times_input]
    table = wc.bench(**SMALL | {"features": 9}, explainers=explainers).table
    cells = table.query("metric == 'exact_match' and fold == 0")
    assert cells["status"].tolist() == ["failed", "failed", "ok", "ok"]
    assert cells["note"].str.contains("`target`").tolist() == [True, True, True, False]


def test_a_function_with_the_wrong_arguments_is_refused_before_any_training():
    with pytest.raises(wc.InputError, match="missing a required argument: 'data'"):
        wc.bench(explainers=lambda model, rows, data: rows)


def test_an_explainer_that_cannot_be_pickled_runs_in_this_process():
    lock = threading.Lock()

    def locked(model, rows):
        with lock:
            return rows

    with pytest.warns(wc.Notice, match="one core"):
        result = wc.bench(**SMALL | {"jobs": 2}, explainers=locked)
    assert set(result.table["status"]) == {"ok"}


@pytest.mark.slow_process
def test_the_command_line_loads_a_module_from_the_current_folder(cli, tmp_path):
    (tmp_path / "scaled_module.py").write_text(
        "def explain(model, rows, target, sign=1):\n"
        "    print('chatter')\n"
        "    return sign * rows * model.gradient(rows, target)\n"
    )
    names = "scaled_module:explain,scaled_module:explain(sign=-1),gradient_x_input"
    outcome = cli("bench", *SMALL_FLAGS, "--jobs", 2, "--explainers", names, "--out", "run")
    assert outcome.status == 0
    summary = pd.read_csv(tmp_path / "run" / "summary.csv").query("metric == 'roc_auc'")
    assert summary["explainer"].tolist() == names.split(",")
    same, reversed_, built_in = summary["mean"]
    assert same == built_in == pytest.approx(1 - reversed_)


SOURCE = """
import numpy as np
SCALE, CONFIG, TABLE = 2, {"steps": 5}, np.arange(3)
def helper(x):
    return x + 1
def factory(k):
    return lambda model, rows, extra=7: helper(rows) * SCALE * CONFIG["steps"] * k * TABLE[0]
class Wrapped:
    def __init__(self):
        self.inner = factory(3)
    def __call__(self, model, rows):
        return -self.inner(model, rows)
explainer = Wrapped()
"""


def fingerprint_of(source):
    namespace = {}
    exec(compile(source, "notebook_cell.py", "exec"), namespace)
    return fingerprint_code(namespace["explainer"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x + 1", "x + 2"),
        ("= 2,", "= 3,"),
        (": 5", ": 6"),
        ("arange(3)", "arange(4)"),
        ("factory(3)", "factory(4)"),
        ("extra=7", "extra=8"),
        ("-self", "+self"),
    ],
)
def test_the_fingerprint_follows_code_and_values_but_not_comments(old, new):
    assert fingerprint_of(SOURCE.replace(old, new)) != fingerprint_of(SOURCE)
    assert fingerprint_of("# A comment.\n" + SOURCE + "unused = 1") == fingerprint_of(SOURCE)


@pytest.mark.parametrize(
    "source",
    [
        "def f(model, rows):\n    from helper import SIGN\n    return SIGN * rows",
        "import utils.helper\ndef f(model, rows):\n    return utils.helper.SIGN * rows",
        "import types\nC = types.SimpleNamespace(sign=@)\nf = lambda model, rows: C.sign * rows",
        "class S:\n    __slots__ = ['k']\n    def __call__(self, m, r): ...\nf = S()\nf.k = @",
    ],
)
def test_the_fingerprint_follows_imports_and_plain_objects(tmp_path, monkeypatch, source):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "utils").mkdir()
    prints = []
    for sign in ("1", "-1", "1"):
        for helper in ("helper.py", "utils/helper.py"):
            (tmp_path / helper).write_text(f"SIGN = {sign}")
        (tmp_path / "edited.py").write_text(source.replace("@", sign))
        importlib.invalidate_caches()
        prints.append(fingerprint_code(importlib.import_module("edited").f))
        for name in ("edited", "helper", "utils", "utils.helper"):
            sys.modules.pop(name, None)
    assert prints[0] == prints[2] != prints[1]


def test_the_fingerprint_follows_bound_arguments():
    prints = [fingerprint_code(partial(by_attribute, groups={"a": [n]})) for n in (1, 2, 1)]
    assert prints[0] == prints[2] != prints[1]
