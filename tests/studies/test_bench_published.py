"""Against the files and figures of Tritscher et al. (2020)."""

import numpy as np
import pandas as pd
import pytest

import whycheck as wc
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings

FILES = {
    "AND": "and",
    "OR": "or",
    "XOR": "xor",
    "XOR_AND_XOR": "xor_and_xor",
    "FLOW": "flow_rule",
    "AND_OR_3": "linear_3",
    "AND_OR_6": "linear_6",
    "XOR_AND_3": "nonlinear_3",
    "XOR_AND_6": "nonlinear_6",
}
FLOW_GROUPS = {
    "weekday": [f"f{n}" for n in range(1, 8)],
    "source": ["f10", "f11", "f12", "f13"],
    "destination": ["f15", "f16", "f17", "f18"],
    "protocol": ["f22", "f23", "f24"],
}


def exact_matches(result):
    summary = result.summary().query("metric == 'exact_match'")
    return 100 * summary.pivot(index="explainer", columns="dataset", values="mean")


@pytest.mark.parametrize("truth", ["rule", "flips"])
@pytest.mark.parametrize(("file", "name"), FILES.items())
def test_generated_lines_equal_the_authors(cli, tmp_path, reference_data, file, name, truth):
    assert cli("generate", "--suite", name, "--truth", truth, "--out", "ours.csv").status == 0
    ours = (tmp_path / "ours.csv").read_text().splitlines()
    theirs = (reference_data / "boolean" / f"{file}.csv").read_text().splitlines()
    assert len(ours) == 4097
    assert ours[0] == theirs[0]
    assert sorted(ours) == sorted(theirs)


def references(**settings):
    [task] = plan_bench(BenchSettings.of(settings)).references
    [part] = task.run(task.parts)
    return {row.metric: row.value for row in part.rows}, part.arrays


@pytest.mark.parametrize(
    ("name", "positive", "cells", "chance", "shapley"),
    [
        ("and", 1024, 6144, 4.92, 100),
        ("xor_and_xor", 1024, 12288, 0.86, 100),
        ("flow_rule", 2080, 10592, 4.28, 100),
        ("linear_10", 1364, 11284, 3.27, 100),
        ("nonlinear_5", 1024, 13056, 2.35, 93.75),
        ("nonlinear_10", 2048, 22192, 0.64, 86.33),
    ],
)
def test_references_equal_independent_counts(name, positive, cells, chance, shapley):
    facts, arrays = references(suite=name)
    assert (arrays["labels"].sum(), arrays["relevant"].sum()) == (positive, cells)
    assert 100 * facts["chance"] == pytest.approx(chance, abs=0.005)
    assert 100 * facts["rule_shapley"] == pytest.approx(shapley, abs=0.005)


def test_a_file_with_every_combination_gets_the_references_of_its_rule(reference_data):
    from_file, _ = references(data=reference_data / "boolean" / "XOR_AND_6.csv")
    assert from_file == pytest.approx(references(suite="nonlinear_6")[0])


def test_shap_and_lime_on_the_basic_suite_are_near_table_1():
    found = exact_matches(wc.bench("basic", explainers="lime,kernel_shap", jobs=1))
    paper = pd.Series({"and": 100, "or": 100, "xor": 100, "xor_and_xor": 95.01, "flow_rule": 98.12})
    np.testing.assert_allclose(found.loc["kernel_shap", paper.index], paper, atol=5)
    assert found.loc["lime", ["and", "or", "flow_rule"]].min() >= 99
    assert found.loc["lime", "xor_and_xor"] < 30


def test_deeplift_fails_where_the_paper_says():
    result = wc.bench("and,or", explainers="deeplift", repeats=5, jobs=1)
    wrong = result.failures().set_index(["dataset", "pattern"])["wrong"]
    assert wrong[[("and", "f1=0 f2=0"), ("or", "f1=1 f2=1")]].sum() > 0.9 * wrong.sum()


def test_the_hardest_rule_passes_the_gate():
    table = wc.bench("nonlinear_10", explainers="saliency", repeats=1, jobs=1).table
    assert table.loc[table["metric"] == "passed_gate", "value"].tolist() == [1] * 5


def test_shap_on_the_authors_flows_is_near_table_1(reference_data):
    flows = reference_data / "flows" / "real_flow.csv"
    with pytest.warns(wc.Notice, match="`f28` is constant, yet marked relevant in 270 rows"):
        result = wc.bench(
            data=flows,
            groups=FLOW_GROUPS,
            explainers="kernel_shap",
            repeats=1,
            max_rows=1000,
            jobs=1,
        )
    assert exact_matches(result).loc["kernel_shap", "real_flow"] == pytest.approx(93.34, abs=3)
