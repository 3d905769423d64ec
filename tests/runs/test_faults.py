import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import SMALL, SMALL_FLAGS, assert_same_results, boolean_frame
from process_helpers import has_ended, held_explainer, held_process, started, until
from sklearn.linear_model import LogisticRegression

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
HANGS_WITH_A_CHILD = """
import ctypes, pathlib, subprocess
import whycheck as wc

def hangs(model, rows):
    pathlib.Path(f"{subprocess.Popen(['sleep', '600']).pid}.pid").touch()
    ctypes.PyDLL(None).sleep(600)

wc.bench(rule="f1 and f2", features=8, repeats=1, folds=2, jobs=1, explainers=hangs, timeout=600)
"""
RUNS_TWICE = """
import importlib, multiprocessing, pathlib, sys
import joblib, numpy as np
import whycheck as wc

MODULE = '''
import multiprocessing, os

def explain(model, rows):
    with multiprocessing.Pool(1) as pool:
        pool.apply(int)
    assert multiprocessing.get_start_method() == {method!r}
    os.write(1, f"{word} {{os.read(0, 9)}}\\\\n".encode())
    return rows
'''

print("script")
method = multiprocessing.get_start_method()
for word in ("first", "second"):
    pathlib.Path("mine.py").write_text(MODULE.format(word=word, method=method))
    importlib.invalidate_caches()
    explain = importlib.import_module("mine").explain
    small = {"rule": "f1 and f2", "features": 8, "repeats": 1, "folds": 2, "jobs": 1}
    result = wc.bench(**small, explainers=explain, timeout=120)
    assert set(result.table["status"]) == {"ok"}
# Arrays this large go through temporary files, which joblib's own loky must track.
joblib.Parallel(2)(joblib.delayed(np.sum)(array) for array in [np.ones(500_000)] * 4)
print(sys.stdin.read())
"""


def audit(*explainers, **settings):
    """One task."""
    model, frame = wc.Rule("f1 and f2").evaluate, boolean_frame(4)
    return wc.audit(model, frame, explainers=list(explainers), planted=False, **settings)


def failures(result):
    failed = result.table.query("status == 'failed'")
    assert failed["value"].isna().all()
    return dict(zip(failed["explainer"], failed["note"], strict=True))


@pytest.mark.slow_process
def test_an_explainer_that_ends_its_process_fails_only_its_cell():
    def segfaults(model, rows):
        os.kill(os.getpid(), signal.SIGSEGV)

    def is_killed(model, rows):
        os.kill(os.getpid(), signal.SIGKILL)

    result = audit(segfaults, "occlusion", is_killed)
    assert failures(result) == {
        "segfaults": "its process was ended by SIGSEGV",
        "is_killed": "its process was ended by SIGKILL, perhaps for lack of memory",
    }
    assert result.complete
    result.table = result.table.query("status != 'failed'")
    assert_same_results(result, audit("occlusion", jobs=1))


@pytest.mark.slow_process
def test_an_explainer_that_prints_and_exits_with_status_zero_fails_only_its_cell():
    def exits(model, rows):
        print("not for the supervisor", flush=True, file=sys.__stdout__)
        os._exit(0)

    assert failures(audit("random", exits)) == {"exits": "its process exited with status 0"}


@pytest.mark.slow_process
def test_an_explainer_that_hangs_fails_only_its_cell_and_is_tried_again(tmp_path):
    hang = tmp_path / "hang"

    def hangs_once(model, rows):
        with suppress(FileNotFoundError):
            hang.unlink()
            ctypes.PyDLL(None).sleep(600)  # Compiled code, which keeps the GIL.
        return rows

    hang.touch()
    settings = SMALL | {"explainers": [hangs_once, "saliency"], "out": tmp_path / "run"}
    result = wc.bench(**settings, timeout=1.5)
    assert failures(result) == {"hangs_once": "timed out after 1.5 s"}
    assert result.table.query("status == 'failed'")["fold"].unique().tolist() == [0]
    assert_same_results(wc.bench(**settings), wc.bench(**settings | {"out": None}))


def test_built_in_explainers_are_not_timed():
    assert failures(wc.bench(**SMALL, explainers="lime", timeout=1e-9)) == {}


def test_with_one_job_an_explainer_runs_in_the_callers_process():
    seen, lock = [], threading.Lock()

    def local(model, rows):
        with lock:
            seen.append(os.getpid())
        return rows

    wc.bench(**SMALL, explainers=local)
    assert seen == [os.getpid()] * 2
    with pytest.raises(wc.InputError, match=r"cannot be sent .* which --timeout needs"):
        wc.bench(**SMALL, explainers=local, timeout=5)


@pytest.mark.slow_process
def test_a_worker_that_keeps_dying_outside_any_cell_stops_the_run():
    class Fatal(LogisticRegression):
        def fit(self, inputs, labels):
            os._exit(3)

    with pytest.raises(wc.RunError, match=r"died twice .* exited with status 3"):
        wc.bench(**SMALL, models=Fatal(), explainers=lambda model, rows: rows, timeout=60)


@pytest.mark.parametrize(
    ("stop", "status", "flags"),
    [(signal.SIGINT, 130, ["--jobs", 2]), (signal.SIGKILL, -9, ["--timeout", 600])],
)
@pytest.mark.slow_process
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_results(
    cli, tmp_path, stop, status, flags
):
    explainers = f"saliency,{held_explainer(tmp_path)}"
    command = ["bench", *SMALL_FLAGS, "--explainers", explainers]
    with started("-m", "whycheck", *command, *flags, "--out", "run", **PIPES) as run:
        worker = held_process(tmp_path)
        until(lambda: any(tmp_path.glob("run/tasks/*/held*.npz")))
        second = cli(*command, "--out", "run")
        assert (second.status, "another run is using" in second.err) == (2, True)
        os.killpg(run.pid, stop)
        messages = run.communicate(timeout=180)[1]
    until(lambda: has_ended(worker))
    assert (run.returncode, "Traceback" in messages) == (status, False)
    partial = wc.load("run")
    assert not partial.complete
    if stop == signal.SIGINT:
        assert "the same command resumes" in messages
        np.testing.assert_allclose(pd.read_csv("run/results.csv")["value"], partial.table["value"])
    (tmp_path / "hold").unlink()
    assert "Resuming: 1 of 2 folds" in cli(*command, "--out", "run").err
    assert_same_results(wc.load("run"), wc.bench(**SMALL, explainers=explainers))


@pytest.mark.slow_process
def test_a_killed_run_ends_a_worker_that_holds_the_gil_and_the_children_of_users_code(tmp_path):
    (tmp_path / "study.py").write_text(HANGS_WITH_A_CHILD)
    with started("study.py", cwd=tmp_path, **PIPES) as run:
        child = held_process(tmp_path)
        worker = child.parent()
        try:
            until(lambda: worker.status() == psutil.STATUS_SLEEPING)
            run.kill()
            until(lambda: has_ended(worker) and has_ended(child), seconds=30)
        finally:
            for process in (worker, child):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        assert run.communicate(timeout=30) == ("", "")


@pytest.mark.slow_process
def test_a_crash_is_noticed_and_ends_the_children_of_users_code(tmp_path):
    def leaves_a_child(model, rows):
        # A forked child keeps every pipe of the worker open.
        if not (child := os.fork()):
            time.sleep(120)
            os._exit(0)
        (tmp_path / "child").write_text(str(child))
        os._exit(5)

    found = failures(audit(leaves_a_child, timeout=60))
    assert found == {"leaves_a_child": "its process exited with status 5"}
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "child").read_text()))
        until(lambda: has_ended(child), seconds=30)


@pytest.mark.slow_process
def test_workers_leave_the_users_script_its_streams_and_its_own_processes_alone(tmp_path):
    (tmp_path / "study.py").write_text(RUNS_TWICE)
    with started("study.py", cwd=tmp_path, stdin=subprocess.PIPE, **PIPES) as run:
        printed, messages = run.communicate("typed", timeout=300)
    assert printed.splitlines() == ["script", "typed"]
    assert (run.returncode, set(messages.splitlines())) == (0, {"first b''", "second b''"})


@pytest.mark.slow_process
def test_what_python_prints_as_it_starts_is_not_taken_for_a_workers_message(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('welcome', end='', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert failures(audit(lambda model, rows: 1.0 * rows, timeout=60)) == {}


def test_a_finished_run_leaves_no_process():
    before = set(psutil.Process().children())
    audit(lambda model, rows: 1.0 * rows, timeout=60)
    assert set(psutil.Process().children()) <= before


def test_what_a_library_makes_after_swallowing_ctrl_c_is_not_stored(tmp_path):
    def carries_on(model, rows):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return rows

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            wc.bench(**SMALL, explainers=["saliency", carries_on], out=tmp_path)
    finally:
        signal.signal(signal.SIGINT, before)
    assert set(wc.load(tmp_path).table["explainer"]) == {"", "saliency"}


@pytest.mark.slow_process
def test_a_disk_that_takes_no_more_stops_the_run_and_it_resumes(cli, tmp_path):
    command = ["bench", *SMALL_FLAGS, "--features", 7, "--explainers", "saliency"]
    settings = SMALL | {"features": 7, "explainers": "saliency"}
    undisturbed = wc.bench(**settings, out="undisturbed")
    # Room for the description of the data, but not for a network.
    [data] = tmp_path.glob("undisturbed/tasks/*/data.npz")
    limited = (
        f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{data.stat().st_size}] * 2);"
        "from whycheck.cli import main; main()"
    )
    with started("-c", limited, *command, "--out", "run", **PIPES) as run:
        messages = run.communicate(timeout=180)[1]
    assert (run.returncode, "Traceback" in messages) == (1, False)
    assert "File too large. Finished work is kept" in messages
    assert [path.name for path in tmp_path.glob("run/tasks/*/*")] == ["data.npz"]
    assert_same_results(wc.bench(**settings, out="run"), undisturbed)
