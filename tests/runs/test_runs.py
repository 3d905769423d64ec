import io
import json
import os
import shutil
import signal
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, assert_same_results
from hypothesis import given
from hypothesis import strategies as st

import whycheck as wc
from whycheck.explainers.registry import METHODS
from whycheck.runs.store import Store
from whycheck.runs.task import Part, Row

QUICK = SMALL | {"explainers": "lime,saliency"}
STORED = Path(__file__).parents[1] / "stored_runs"


def modified(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.npz")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}


@pytest.mark.slow_process
def test_results_depend_neither_on_the_number_of_workers_nor_on_one_being_killed(tmp_path):
    fatal = tmp_path / "fatal"

    def global_noise(model, rows):
        with suppress(FileNotFoundError):
            fatal.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.random.random(rows.shape)  # noqa: NPY002

    settings = SMALL | {"folds": 3, "max_rows": 60, "explainers": [global_noise, *METHODS]}
    alone = wc.bench(**settings)
    assert set(alone.table["status"]) == {"ok"}
    fatal.touch()
    assert_same_results(wc.bench(**settings | {"jobs": 2}), alone)
    assert not fatal.exists()


def test_a_score_depends_on_the_seed_but_not_on_what_else_runs():
    def scores(**changes):
        table = wc.bench(**SMALL | {"explainers": "smoothgrad"} | changes).table
        chosen = "explainer == 'smoothgrad' and metric == 'relevance_mass' and repeat == 0"
        return table.query(chosen)["value"].tolist()

    assert scores() == scores(explainers="lime,smoothgrad", repeats=2) != scores(seed=1)


def test_the_folder_holds_what_the_result_does(tmp_path):
    result = wc.bench(**QUICK, out=tmp_path, seed=7)
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert (manifest["format_version"], manifest["seed"], manifest["state"]) == (2, 7, "finished")
    written = pd.read_csv(tmp_path / "results.csv")
    assert ",".join(written.columns) == (
        "dataset,truth,model,encoding,players,explainer,repeat,fold,metric,value,status,note"
    )
    np.testing.assert_allclose(written["value"], result.table["value"])
    pd.testing.assert_frame_equal(wc.load(tmp_path).table, result.table)


def test_stored_arrays_reproduce_the_score(tmp_path):
    result = wc.bench(**QUICK, out=tmp_path)
    [data], [part] = tmp_path.glob("tasks/*/data.npz"), tmp_path.glob("tasks/*-f1/saliency-*.npz")
    with np.load(data) as data, np.load(part) as part:
        pairs = zip(part["attributions"], data["relevant"][part["rows"]], strict=True)
        correct = [values[gold].min() > values[~gold].max() for values, gold in pairs]
    row = result.table.query("explainer == 'saliency' and fold == 1 and metric == 'exact_match'")
    assert row["value"].item() == np.mean(correct)


def test_a_resumed_run_redoes_only_what_is_missing_or_damaged(tmp_path):
    whole = wc.bench(**QUICK, out=tmp_path)
    lost, cut = sorted(tmp_path.glob("tasks/*/lime-*.npz"))
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:500])
    partial, kept = wc.load(tmp_path), modified(tmp_path)
    assert not partial.complete
    assert "lime" not in set(partial.table["explainer"])
    assert "partial" in partial.verdict
    assert "not run" in str(partial)
    assert_same_results(wc.bench(**QUICK, out=tmp_path), whole)
    assert {path for path, when in modified(tmp_path).items() if when != kept.get(path)} == {
        lost,
        cut,
    }


@given(st.integers(0, 1_200), st.integers(0, 1_200), st.binary(max_size=3))
def test_a_damaged_part_is_read_rightly_or_not_at_all(tmp_path_factory, start, length, insert):
    store = Store(tmp_path_factory.getbasetemp() / "damaged")
    part = Part("part", [Row(dataset="d", truth="rule", value=0.5)], {"values": np.arange(9.0)})
    store.write_part("task", part)
    path = store.folder / "tasks" / "task" / "part.npz"
    content = path.read_bytes()
    path.write_bytes(content[:start] + insert + content[start + length :])
    if found := store.read_part("task", "part"):
        assert found.rows == part.rows
        assert found.arrays["values"].tolist() == list(range(9))


def test_a_truncated_manifest_is_restored_and_still_guards_the_folder(tmp_path):
    whole = wc.bench(**QUICK, out=tmp_path)
    manifest, kept = tmp_path / "run.json", modified(tmp_path)
    content = manifest.read_bytes()
    manifest.write_bytes(content[:40])
    with pytest.raises(wc.InputError, match="seed was 0"):
        wc.bench(**QUICK, out=tmp_path, seed=1)
    assert_same_results(wc.bench(**QUICK, out=tmp_path), whole)
    assert (manifest.read_bytes(), modified(tmp_path)) == (content, kept)


def test_a_run_with_no_results_yet_opens(tmp_path):
    wc.bench(**QUICK, out=tmp_path)
    shutil.rmtree(tmp_path / "tasks")
    empty = wc.load(tmp_path)
    assert (len(empty.table), len(empty.summary()), len(empty.failures())) == (0, 0, 0)
    assert "Nothing was scored" in str(empty)


def test_a_failed_cell_is_tried_again(tmp_path):
    needed = tmp_path / "needed"

    def reads_a_file(model, rows):
        return rows * len(needed.read_text())

    settings = SMALL | {"explainers": reads_a_file, "out": tmp_path / "run"}
    assert "failed" in set(wc.bench(**settings).table["status"])
    needed.write_text("x")
    assert set(wc.bench(**settings).table["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"repeats": 2}, "repeats was 1 and is now 2"),
        ({"rule": "f1 or f2"}, "datasets was"),
        ({"explainers": lambda model, rows: -rows}, "the explainer `<lambda>` has changed"),
    ],
)
def test_another_experiment_on_the_folder_is_refused(tmp_path, change, says):
    settings = SMALL | {"explainers": lambda model, rows: rows, "out": tmp_path}
    wc.bench(**settings)
    before = (tmp_path / "run.json").read_bytes(), modified(tmp_path)
    with pytest.raises(wc.InputError, match=says):
        wc.bench(**settings | change)
    assert ((tmp_path / "run.json").read_bytes(), modified(tmp_path)) == before


def test_changed_data_on_the_folder_is_refused(cli, tmp_path):
    for rule, status in (("f1 and f2", 0), ("f1 or f2", 2)):
        cli("generate", "--rule", rule, "--features", 7, "--out", "gold.csv", "--force")
        outcome = cli(
            "bench",
            "--data",
            "gold.csv",
            "--explainers",
            "lrp",
            "--folds",
            2,
            "--repeats",
            1,
            "--jobs",
            1,
            "--out",
            "run",
        )
        assert outcome.status == status
    assert "the data set `gold` has changed" in outcome.err


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(wc.InputError, match=r"holds thesis\.tex"):
        wc.bench(**QUICK, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    ("content", "says"),
    [('{"format_version": 3}', "format version 3"), ('{"format_v', "damaged"), ("[]", "damaged")],
)
def test_a_manifest_that_cannot_be_used_is_named(tmp_path, content, says):
    (tmp_path / "run.json").write_text(content)
    for attempt in (lambda: wc.load(tmp_path), lambda: wc.bench(**QUICK, out=tmp_path)):
        with pytest.raises(wc.InputError, match=says):
            attempt()
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize(("study", "derived"), [("bench", "failures"), ("audit", "summary")])
def test_a_folder_in_format_version_1_opens_whole(study, derived):
    folder = STORED / f"{study}_v1"
    result = wc.load(folder)
    assert result.complete
    for name, found in (("results", result.table), (derived, getattr(result, derived)())):
        stored = pd.read_csv(folder / f"{name}.csv", dtype=found.dtypes.to_dict())
        texts = dict.fromkeys(found.select_dtypes(exclude="number"), "")
        pd.testing.assert_frame_equal(found[stored.columns], stored.fillna(texts))
    assert "Verdict" in str(result)


def test_an_earlier_releases_folder_is_refused_by_name_and_left_as_it_was(tmp_path):
    folder = shutil.copytree(STORED / "bench_v1", tmp_path / "run")
    settings, before = wc.load(folder)._run.manifest.settings, modified(folder)
    given = {name: settings[name] for name in ("repeats", "folds", "features", "explainers")}
    with pytest.raises(wc.InputError, match=r"made with format version 1, .* still opens"):
        wc.bench(rule=settings["datasets"], **given, out=folder)
    assert modified(folder) == before
    assert wc.load(folder).complete


@pytest.mark.parametrize(
    ("versions", "format_version", "is_refused"),
    [
        ({"whycheck_source": "0123456789ab"}, 2, True),
        ({"scikit-learn": "1.0"}, 2, True),
        ({"python": "3.9.1"}, 2, True),
        ({}, 1, True),
        ({"python": f"{sys.version_info.major}.{sys.version_info.minor}.99"}, 2, False),
    ],
)
def test_results_of_other_versions_are_never_mixed_and_never_lost(
    versions, format_version, is_refused, tmp_path
):
    given = SMALL | {"models": "logistic", "explainers": "occlusion", "out": tmp_path}
    wc.bench(**given)
    next(tmp_path.glob("tasks/*/occlusion-*.npz")).unlink()
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest |= {"versions": manifest["versions"] | versions, "format_version": format_version}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    before = contents(tmp_path)
    with pytest.raises(wc.InputError, match="--out") if is_refused else nullcontext():
        wc.bench(**given)
    assert (contents(tmp_path) == before) == is_refused
    assert wc.load(tmp_path).complete != is_refused


@pytest.mark.parametrize("name", ["audit_v1_questions", "audit_v2"])
def test_a_stored_audit_opens_with_every_table_that_it_wrote(name, tmp_path):
    stored = wc.load(STORED / name)
    tables = {"results": stored.table, "summary": stored.summary()}
    files = {path.stem: path for path in (STORED / name).glob("*.csv")}
    tables |= {table: stored.details(table) for table in files.keys() - tables.keys()}
    assert (stored.complete, len(tables)) == (True, 8)
    for table, path in files.items():
        written = pd.read_csv(io.StringIO(tables[table].to_csv(index=False)))
        pd.testing.assert_frame_equal(written, pd.read_csv(path))
    assert "out of order" in stored.report(tmp_path).read_text("utf-8")


def test_an_earlier_releases_audit_keeps_its_tables_without_a_verdict_and_is_not_resumed(tmp_path):
    stored = wc.load(folder := shutil.copytree(STORED / "audit_v1", tmp_path / "run"))
    assert "verdict is no longer computed" in stored.verdict
    assert (
        stored.details("worst_rows").to_csv(index=False) == (folder / "worst_rows.csv").read_text()
    )
    assert stored.details("verdicts").empty
    for name in ("agreement", "importance", "costs"):
        pd.testing.assert_frame_equal(stored.details(name), pd.read_csv(folder / f"{name}.csv"))
    pd.testing.assert_frame_equal(stored.summary(), pd.read_csv(folder / "summary.csv"))
    assert "Planted rules" in stored._repr_html_()
    sheets = [sheet for section in stored._document.sections for sheet in section.sheets]
    (costs,) = [sheet for sheet in sheets if "queries" in sheet.header]
    assert [row[costs.header.index("queries")].value for row in costs.rows] == [120, 0]
    with pytest.raises(wc.InputError, match="made with format version 1"):
        wc.audit("logistic", explainers="occlusion,saliency", max_rows=12, out=folder)


def test_an_earlier_releases_audit_says_that_it_rests_on_cluster_centres():
    assert "20 cluster centres" in " ".join(str(wc.load(STORED / "audit_v1")).split())
