"""The oldest releases that the extras allow. `.ci/floors` installs and runs them."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
EXTRAS = {
    extra: [Requirement(each) for each in requirements]
    for extra, requirements in PROJECT["project"]["optional-dependencies"].items()
}


@pytest.mark.parametrize(
    ("package", "release"),
    [
        pytest.param("captum", "0.8.0", id="captum that needs NumPy 1"),
        pytest.param("pyarrow", "15.0.2", id="pyarrow that needs NumPy 1"),
        pytest.param("shap", "0.48.0", id="shap that cannot read XGBoost 3.2"),
    ],
)
def test_no_extra_allows_a_release_that_cannot_run_beside_the_rest(package, release):
    asked = [each for extra in EXTRAS.values() for each in extra if each.name == package]
    assert asked
    assert [str(each) for each in asked if release in each.specifier] == []


@pytest.mark.parametrize(
    "extra", ["captum", "catboost", "lightgbm", "lime", "shap", "skops", "torch", "xgboost"]
)
def test_an_extra_has_the_floors_that_are_run(extra):
    assert set(EXTRAS[extra]) <= set(EXTRAS["peers"])
