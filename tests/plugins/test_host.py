"""whycheck as a guest: in other people's programs, containers and import paths."""

import os
import random
import shutil
import subprocess
import sys
import sysconfig
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_info, threadpool_limits

import whycheck as wc
from whycheck.plugins import fingerprint
from whycheck.plugins.host import seeded_globals

FRAME = pd.DataFrame(np.random.default_rng(0).choice(list("xyz"), (60, 3)), columns=list("abc"))
MODEL = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(FRAME, FRAME["a"] == "x")
PACKAGE = Path(wc.__file__).parent
SMALL = {"features": 5, "repeats": 1, "folds": 2, "jobs": 1}


def host_state():
    pools = [(each["filepath"], each["num_threads"]) for each in threadpool_info()]
    legacy = np.random.get_state()  # noqa: NPY002
    generators = random.getstate(), legacy[1].tolist(), legacy[2]
    streams = sys.stdout, sys.stderr, warnings.showwarning
    settings = list(warnings.filters), list(sys.path), dict(os.environ)
    return pools, generators, streams, settings, matplotlib.rcParams["font.size"]


def noisy(model, rows):
    model(rows)
    return np.random.random(rows.shape)  # noqa: NPY002


@pytest.mark.parametrize("method", [None, noisy])
def test_explaining_from_four_threads_gives_the_same_values_and_leaves_no_trace(method):
    def values(seed):
        return wc.explain(MODEL, FRAME[:3], background=FRAME, method=method, seed=seed).values

    expected, before = [values(seed) for seed in range(12)], host_state()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(values, range(12)))
    assert host_state() == before
    pd.testing.assert_frame_equal(pd.concat(found), pd.concat(expected))


def test_studies_from_two_threads_leave_the_thread_pools_and_the_style_as_they_were(tmp_path):
    def run(name):
        return wc.bench("and", explainers="lime,saliency", out=tmp_path / name, **SMALL)

    run("imports")
    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = host_state()
        assert all(each.complete for each in pool.map(run, "abcd"))
        assert host_state() == before


def test_during_a_call_the_host_keeps_its_output_and_its_random_stream():
    stdout, drawn = sys.stdout, []

    def host():
        drawn.append((sys.stdout is stdout, random.random()))

    def model(rows):
        (other := threading.Thread(target=host)).start()
        other.join()
        return MODEL.predict_proba(rows[FRAME.columns])

    random.seed(1)
    wc.explain(model, FRAME[:1], background=FRAME)
    own = random.Random(1)
    assert drawn == [(True, own.random()) for _ in drawn] != []
    assert random.random() == own.random()


def test_each_of_torchs_generators_is_seeded_for_a_call_and_then_goes_on_as_before(monkeypatch):
    torch = pytest.importorskip("torch")

    def draws(*generators):
        return [torch.rand(1, generator=each).item() for each in generators]

    first, second = (torch.Generator().manual_seed(seed) for seed in (5, 7))
    # A generator on the CPU stands in for a GPU's.
    monkeypatch.setattr(torch.cuda, "default_generators", (torch.Generator(),))
    generators = torch.default_generator, *torch.cuda.default_generators
    for generator in generators:
        generator.manual_seed(7)
    with seeded_globals(5):
        assert draws(*generators) == draws(first) * 2
    assert draws(*generators) == draws(second) * 2


def test_code_from_the_current_folder_is_found_without_changing_the_import_path(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("beside_me.py").write_text("def ones(model, rows):\n    return 1.0 * (rows == rows)\n")
    before = list(sys.path)
    found = wc.explain(MODEL, FRAME[:1], background=FRAME, method="beside_me:ones")
    assert found.values.to_numpy().tolist() == [[1, 1, 1]]
    assert sys.path == before


def test_the_command_line_keeps_what_users_code_prints_out_of_its_results(cli):
    Path("chatty.py").write_text(
        "print('imported')\ndef ones(model, rows):\n    print('called')\n    return rows * 0 + 1"
    )
    flags = ["--features", 5, "--repeats", 1, "--folds", 2, "--jobs", 1]
    done = cli("bench", "--suite", "and", "--explainers", "chatty:ones", *flags)
    assert {"imported", "called"} <= set(done.err.split()) - set(done.out.split())


def python(*arguments, cwd, executable=sys.executable, **variables):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_", "MPL"))}
    command = [executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=kept | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow_process
def test_with_nowhere_to_cache_a_command_compiles_afresh_and_draws_its_report(tmp_path):
    # Permissions do not bind root, but nobody can make a folder where a file is.
    copy = tmp_path / "site" / "whycheck"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in (tmp_path / "home", *(p.parent / "__pycache__" for p in copy.rglob("*.py"))):
        blocked.touch()
    flags = "--suite and --features 5 --repeats 1 --folds 2 --jobs 1 --models logistic --out run"
    command = ["-m", "whycheck", "bench", *flags.split(), "--explainers", "saliency"]
    place = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(copy.parent)}
    assert "saliency" in python(*command, cwd=tmp_path, **place)
    assert "Exact match" in (tmp_path / "run" / "report.html").read_text("utf-8")


@pytest.mark.slow_process
def test_libraries_on_pythonpath_are_not_taken_for_the_users_code(tmp_path):
    code = """
import whycheck as wc
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from whycheck.plugins.fingerprint import fingerprint_code
encoder = OneHotEncoder(handle_unknown="ignore")
small = {"splits": 1, "particles": 0, "max_rows": 2, "jobs": 1}
models = ["svm", LogisticRegression()]
found = wc.compare_encodings("monk1", models=models, encodings=encoder, **small)
print(*set(found.table["status"]), fingerprint_code(LogisticRegression()))
"""
    path = os.pathsep.join([str(PACKAGE.parent), sysconfig.get_path("purelib")])
    said = python("-c", code, cwd=tmp_path, executable=sys._base_executable, PYTHONPATH=path)
    assert said.split() == ["ok", fingerprint.fingerprint_code(LogisticRegression())]


def test_beside_a_package_installed_in_a_project_the_projects_own_files_stay_its_own(tmp_path):
    (tmp_path / "vendor-1.0.dist-info").mkdir()
    (tmp_path / "vendor-1.0.dist-info" / "RECORD").write_text("vendor/a.py,,\nsingle.py,,\n")
    files = ["vendor/a.py", "vendor/deep/b.py", "single.py", "mine.py", "mine/vendor/a.py"]
    owned = [name for name in files if fingerprint.is_users_file(str(tmp_path / name))]
    assert owned == ["mine.py", "mine/vendor/a.py"]


def test_another_release_of_scikit_learn_stops_only_a_run_of_the_users_own_estimator(
    tmp_path, monkeypatch
):
    def run(name, model):
        small = {"splits": 1, "particles": 0, "max_rows": 2, "jobs": 1, "encodings": "onehot"}
        return wc.compare_encodings("monk1", models=model, out=tmp_path / name, **small)

    first = run("built_in", "logistic")
    run("own", LogisticRegression())
    monkeypatch.setattr(fingerprint, "_library_source", lambda thing: "another release")
    pd.testing.assert_frame_equal(run("built_in", "logistic").table, first.table)
    with pytest.raises(wc.InputError, match="the model `LogisticRegression` has changed"):
        run("own", LogisticRegression())


def test_a_call_needs_no_current_folder(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert wc.explain(MODEL, FRAME[:1], background=FRAME).exact


@pytest.mark.slow_process
def test_the_first_use_of_a_name_draws_nothing_from_the_hosts_random_stream(tmp_path):
    code = """
import random
import whycheck as wc
random.seed(1)
for name in wc.__all__:
    getattr(wc, name)
print(random.random())
"""
    assert float(python("-c", code, cwd=tmp_path)) == random.Random(1).random()
