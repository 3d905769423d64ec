"""Starting, awaiting and ending the real processes of a test."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

HELD = """
import os, pathlib, time
import numpy as np

def explain(model, rows):
    '''While the file `hold` exists, one call passes and the others leave their process id.'''
    folder = pathlib.Path({folder!r})
    if (folder / "hold").exists():
        try:
            (folder / "passed").touch(exist_ok=False)
        except FileExistsError:
            (folder / f"{{os.getpid()}}.pid").touch()
            while (folder / "hold").exists():
                time.sleep(0.02)
    return np.random.random(rows.shape)
"""


def held_explainer(folder):
    """Writes a user's module, and gives its explainer's name. Each test imports its own."""
    name = f"held_{abs(hash(folder))}"
    (folder / f"{name}.py").write_text(HELD.format(folder=str(folder)))
    (folder / "hold").touch()
    return f"{name}:explain"


def held_process(folder):
    return psutil.Process(int(until(lambda: next(Path(folder).glob("*.pid"), None)).stem))


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def started(*arguments, **options):
    """Python with these arguments, killed on leaving."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()
