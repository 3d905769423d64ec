import gc
import inspect
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import one_thread  # noqa: F401
import pandas as pd
import pytest
from hypothesis import settings

from whycheck import _progress as progress
from whycheck.cli import main

pytest.register_assert_rewrite("proof_helpers")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# What a test sees must not depend on whether it is the first to need a kernel.
progress._FirstCompilation.has_come = True
if sys.version_info < (3, 12):
    # scikit-learn's check of each input calls this many times. Later Pythons cache it themselves.
    inspect._shadowed_dict = lru_cache(inspect._shadowed_dict)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector off the imported libraries, which it would search in vain."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("WHYCHECK_REFERENCE_DATA")
    if not folder:
        pytest.skip("set WHYCHECK_REFERENCE_DATA to the folder of published data sets")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def adult(reference_data):
    path = reference_data / "uci" / "adult-train.csv"
    return pd.read_csv(path, header=None, skipinitialspace=True).add_prefix("c")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["whycheck", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run
