"""One file in `parsing/libraries` is all that a new library or wrapper takes."""

import subprocess
import sys
from importlib import import_module
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import whole_background_values
from proof_helpers import assert_reasons_are_right
from sklearn.preprocessing import StandardScaler

import whycheck as wc
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.parsing import known, libraries
from whycheck.studies.model_loading import load_model

GRID = pd.DataFrame(product(range(4), repeat=3), columns=list("abc"))
ROWS = GRID[::9]
PACKAGE = '''
import numpy as np


class Corners:
    """Each rule adds its value to the log-odds where two columns both pass their limits."""

    classes_ = np.array([0, 1])

    def __init__(self, rules):
        self.rules = rules

    def log_odds(self, rows):
        rows = np.asarray(rows)
        return sum(v * ((rows[:, i] > s) & (rows[:, j] > t)) for i, s, j, t, v in self.rules) - 1

    def credits(self, rows):
        """Share half of each rule's value out to its columns, two thirds to the first."""
        rows, credits = np.asarray(rows), np.zeros(np.shape(rows))
        for i, s, j, t, v in self.rules:
            credits[:, [i, j]] += np.outer((rows[:, i] > s) & (rows[:, j] > t), [v / 3, v / 6])
        return credits

    def predict_proba(self, rows):
        return 1 / (1 + np.exp(np.outer(self.log_odds(rows), [1, -1])))

    def predict(self, rows):
        return self.predict_proba(rows).argmax(axis=1)


class Cautious:
    classes_ = np.array([0, 1])

    def __init__(self, scaler, estimator, least):
        self.scaler, self.estimator_, self.least = scaler, estimator, least

    def predict_proba(self, rows):
        return self.estimator_.predict_proba(self.scaler.transform(rows))

    def predict(self, rows):
        return 1 * (self.predict_proba(rows)[:, 1] > self.least)
'''
LIBRARY_FILE = """
import numpy as np

from whycheck.models.columns import as_numbers
from whycheck.parsing.libraries import Known, NativeModel
from whycheck.parsing.trees import ParsedTrees, Tree


def parse(model):
    trees = [
        Tree(
            left=np.array([1, -1, 3, -1, -1]),
            right=np.array([2, -1, 4, -1, -1]),
            column=np.array([i, 0, j, 0, 0]),
            threshold=np.array([s, 0, t, 0, 0]),
            missing_left=np.ones(5, dtype=bool),
            values=np.array([[0], [0], [0], [0], [v]]),
        )
        for i, s, j, t, v in model.rules
    ]
    return ParsedTrees(trees, as_numbers, model.log_odds, "logistic")


class Native(NativeModel):
    library = "Corners"

    def notices(self):
        return [f"It has {len(self.model.rules)} rules."]

    def raw_score(self):
        return lambda rows: self.model.log_odds(rows) / 2

    def contributions(self):
        return lambda rows: self.model.credits(rows)[:, None]

    @staticmethod
    def wrote(file):
        return "rules" in file.json

    @staticmethod
    def load(package, file):
        return package.Corners(file.json["rules"])


KNOWN = (
    Known("corners", "corners", "Corners", "rules", parse=parse),
    Known(
        "cautious",
        "corners",
        "Cautious",
        "estimator least scaler",
        opened=lambda wrapper: ([wrapper.scaler], wrapper.estimator_),
        cut=lambda wrapper, kind: wrapper.least,
    ),
)
NATIVE = {"corners.Corners": Native}
"""
RULES = [[0, 0.2, 1, 0.2, 1.5], [1, 1.2, 2, 0.2, 2.0], [2, 1.2, 0, 1.2, -0.7]]


@pytest.fixture
def corners(tmp_path, monkeypatch):
    (tmp_path / "corners.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("corners")
    del sys.modules["corners"]


@pytest.fixture
def library_file(tmp_path, monkeypatch):
    (folder := tmp_path / "libraries").mkdir()
    (folder / "corners.py").write_text(LIBRARY_FILE)
    monkeypatch.setattr(libraries, "__path__", [*libraries.__path__, str(folder)])
    for name in ("known_classes", "native_classes"):
        getattr(known, name).cache_clear()
    yield
    for name in ("known_classes", "native_classes"):
        getattr(known, name).cache_clear()
    del sys.modules[f"{libraries.__name__}.corners"]


def test_without_its_file_a_library_is_a_black_box(corners):
    assert (
        "cannot look inside `Corners`" in ModelAndRows.of(corners.Corners(RULES), GRID).model.unread
    )


@pytest.mark.usefixtures("library_file")
@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.filterwarnings("ignore::whycheck.Notice")
def test_a_new_library_and_its_wrapper_get_exact_values_and_proofs(corners, is_wrapped):
    model = corners.Corners(RULES)
    if is_wrapped:
        model = corners.Cautious(StandardScaler().fit(GRID), model, least=0.7)
    assert ModelAndRows.of(model, GRID).model.as_sum("logit")

    def log_odds(frame):
        return np.diff(np.log(model.predict_proba(frame)))[:, 0]

    values = wc.explain(model, ROWS, background=GRID, output="logit").values
    np.testing.assert_allclose(values, whole_background_values(log_odds, ROWS, GRID), atol=1e-9)
    why = wc.reasons(model, ROWS, background=GRID)
    assert why.method == "a search of the model's trees"
    assert_reasons_are_right(why, model.predict, ROWS, GRID)


@pytest.mark.usefixtures("library_file")
def test_a_new_library_loads_its_own_files_and_gives_its_own_notices(corners, tmp_path):
    (tmp_path / "model.json").write_text(f'{{"rules": {RULES}}}')
    with pytest.warns(wc.Notice, match="It has 3 rules"):
        explanation = wc.explain(
            load_model(tmp_path / "model.json"), ROWS, background=GRID, target=1
        )
    np.testing.assert_allclose(explanation.output, corners.Corners(RULES).predict_proba(ROWS)[:, 1])


@pytest.mark.usefixtures("library_file")
@pytest.mark.filterwarnings("ignore::whycheck.Notice")
def test_verify_knows_the_raw_score_and_the_contributions_of_a_new_library(corners):
    parsed, unread = corners.Corners(RULES), corners.Corners(RULES)
    # A method of its own keeps it from being parsed, which leaves only the library's raw score.
    unread.log_odds = parsed.log_odds
    credits = parsed.credits(GRID)
    for model, values, unit in [(parsed, 2 * credits, "log-odds"), (unread, credits, "raw score")]:
        result = wc.verify(model, GRID, values, jobs=1)
        assert (result.passed, result.details("conclusion")["unit"].item()) == (True, unit)
        assert "0.0% from the model's own path-dependent values" in result.verdict
        assert not wc.verify(model, GRID, values[:, ::-1], jobs=1).passed


@pytest.mark.slow_process
def test_finding_the_files_imports_none_of_their_libraries():
    code = """
import sys
from whycheck.parsing.known import known_classes
print(*{known.package for known in known_classes().values()} & sys.modules.keys())
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert set(run.stdout.split()) <= {"sklearn", "whycheck"}
