import json
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client
from helpers import SMALL, SMALL_FLAGS, assert_same_results, boolean_frame
from process_helpers import has_ended, held_explainer, held_process, started, until

import whycheck as wc
from whycheck.runs import dask as on_dask
from whycheck.runs.workers import pack
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(folder, threads):
    """A scheduler, and two workers with these numbers of threads, in a folder of their own."""
    folder.mkdir()
    file = folder / "scheduler.json"
    with ExitStack() as stack:

        def dask(*arguments):
            quiet = {"cwd": folder, "stderr": subprocess.DEVNULL}
            return stack.enter_context(started("-m", "dask", *arguments, *LOOPBACK, **quiet))

        scheduler = dask("scheduler", "--port", 0, "--scheduler-file", file)
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        # Under a nanny, which is Dask's default, a worker is a daemonic process.
        workers = [
            dask("worker", address, "--nthreads", count, nanny, "--local-directory", folder)
            for count, nanny in zip(threads, ["--no-nanny", "--nanny"], strict=True)
        ]
        client = stack.enter_context(Client(address, set_as_default=False, timeout=180))
        until(lambda: len(client.nthreads()) == len(threads))
        yield SimpleNamespace(address=address, client=client, scheduler=scheduler, workers=workers)


def hold_again(folder):
    for path in (folder / "passed", *folder.glob("*.pid")):
        path.unlink()
    return held_explainer(folder)


@pytest.mark.slow_process
def test_a_cluster_gives_the_results_of_one_process_through_every_fault(cli, tmp_path, monkeypatch):
    """One story, since each cluster takes seconds to start."""
    explainers = f"saliency,{held_explainer(tmp_path)}"
    command = ["bench", *SMALL_FLAGS, "--folds", 4, "--explainers", explainers]
    undisturbed = partial(wc.bench, **SMALL | {"folds": 4}, explainers=explainers)
    with dask_cluster(tmp_path / "elsewhere", [2, 1]) as cluster, ThreadPoolExecutor() as pool:
        cluster.client.run(exec, "import sys; sys.modules['whycheck'] = None", {})
        with pytest.raises(wc.InputError, match=r"worker tcp\S+ cannot import whycheck"):
            wc.bench(**SMALL, scheduler=cluster.client)
        until(
            lambda: (
                not any(
                    cluster.client.run(lambda dask_worker: len(dask_worker.active_keys)).values()
                )
            )
        )
        cluster.client.run(exec, "import sys; del sys.modules['whycheck']", {})

        ours = on_dask.installed_versions()
        with monkeypatch.context() as patch:
            patch.setattr(on_dask, "installed_versions", lambda: ours | {"whycheck": "0.0.1"})
            with pytest.raises(wc.InputError, match=r"worker tcp\S+ has whycheck \S+ not 0\.0\.1"):
                wc.bench(**SMALL, scheduler=cluster.client)

        try:
            run = pool.submit(cli, *command, "--scheduler", cluster.address, "--out", "dask")
            victim = psutil.Process(cluster.workers[0].pid)
            orphans = until(
                lambda: [
                    p
                    for p in victim.children(recursive=True)
                    if (tmp_path / f"{p.pid}.pid").exists()
                ]
            )
            victim.kill()
            until(lambda: all(map(has_ended, orphans)))
        finally:
            (tmp_path / "hold").unlink()
        assert run.result().status == 0
        here = undisturbed()
        assert_same_results(wc.load("dask"), here)

        table = boolean_frame(6).assign(label=wc.Rule("f1 or f2").evaluate)
        settings = {"models": "logistic", "particles": 0, "splits": 1, "max_rows": 2, "jobs": 1}
        assert_same_results(
            wc.compare_encodings(table, "label", **settings, scheduler=cluster.client),
            wc.compare_encodings(table, "label", **settings),
        )

        def exits(model, rows):
            os._exit(7)

        model, frame = wc.Rule("f1 and f2").evaluate, boolean_frame(4)
        result = wc.audit(model, frame, explainers=["random", exits], scheduler=cluster.client)
        failed = result.table["status"] == "failed"
        assert set(result.table["note"][failed]) == {"its process exited with status 7"}
        result.table = result.table[~failed]
        assert_same_results(result, wc.audit(model, frame, explainers="random", jobs=1))

        def interrupt(done, total):
            waiting.append(held_process(tmp_path))
            raise KeyboardInterrupt

        # A client that stays open must not leave its tasks running.
        waiting, mine = [], hold_again(tmp_path)
        with pytest.raises(KeyboardInterrupt):
            wc.bench(**SMALL, explainers=mine, scheduler=cluster.client, progress=interrupt)
        until(lambda: has_ended(waiting[0]))

        hold_again(tmp_path)
        try:
            run = pool.submit(cli, *command, "--scheduler", cluster.address, "--out", "lost")
            held = held_process(tmp_path)
            until(lambda: any(tmp_path.glob("lost/tasks/*/held*.npz")))
            cluster.client.close()
            cluster.scheduler.kill()
            outcome = run.result(timeout=180)
            until(lambda: has_ended(held))
        finally:
            (tmp_path / "hold").unlink()
    assert (outcome.status, "Traceback" in outcome.err) == (1, False)
    assert f"lost the Dask scheduler at {cluster.address}" in outcome.err
    assert "Resuming: 1 of 4" in cli(*command, "--out", "lost").err
    assert_same_results(wc.load("lost"), here)


def test_a_scheduler_that_cannot_be_reached_is_named(cli, monkeypatch):
    monkeypatch.setattr(on_dask, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        outcome = cli("bench", *SMALL_FLAGS, "--scheduler", address)
    assert outcome.status == 2
    assert f"cannot reach a Dask scheduler at {address}" in outcome.err


@pytest.mark.parametrize("scheduler", ["", 8786])
def test_a_scheduler_is_an_address_or_a_client(scheduler):
    with pytest.raises(wc.InputError, match="must be an address"):
        wc.bench(**SMALL, scheduler=scheduler)


def test_without_dask_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(wc.InputError, match=r"pip install 'dask\[distributed\]'"):
        wc.bench(**SMALL, scheduler="unused")


def test_a_data_set_is_packed_once_however_many_tasks_need_it():
    def packed(repeats):
        tasks = plan_bench(BenchSettings.of({"suite": "xor", "repeats": repeats})).tasks
        return pack([(task, task.parts) for task in tasks])

    def large(tasks):
        """The size of each large object, as a Dask worker receives them."""
        fields = (
            each for task in pickle.loads(pickle.dumps(tasks)) for each in task.fields.values()
        )
        return {id(each): len(each) for each in fields if len(each) > 1_024}.values()

    few, many = packed(1), packed(10)
    assert sum(large(many)) == sum(large(few)) > 100_000
    assert len(pickle.dumps(many)) - len(pickle.dumps(few)) < 3_000 * (len(many) - len(few))
