"""What the benchmarks share."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import launcher
import numpy as np
from threadpoolctl import threadpool_limits

import whycheck as wc
from whycheck._arrays import Floats

TURNS, _LEAST_SECONDS = 3, 8
Returned = TypeVar("Returned")
_PEAK_UNITS = 1e6 if sys.platform == "darwin" else 1e3


def timed(work: Callable[[], Returned], repeats: int = 1) -> tuple[Returned, float]:
    """The least CPU time of the repeats."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        returned = work()
        times.append(time.process_time() - started)
    return returned, min(times)


def in_turns(*works: Callable[[], Any]) -> Floats:
    """The median time of each. They take turns, since a machine's speed drifts."""
    return np.median([[mean_seconds(work) for work in works] for _ in range(TURNS)], axis=0)


def mean_seconds(work: Callable[[], Any]) -> float:
    """Quick work is repeated, so that it meets as much of that drift as slow work does."""
    times = [timed(work)[1]]
    while sum(times) < _LEAST_SECONDS:
        times.append(timed(work)[1])
    return float(np.mean(times))


def error(values: Floats, exact: Floats) -> float:
    """The mean absolute error, on the rows that both have."""
    rows = min(len(values), len(exact))
    return float(np.abs(values[:rows] - exact[:rows]).mean())


class Comparison(NamedTuple):
    work: str
    peer: str
    ours: float
    theirs: float
    target: float
    our_error: float
    their_error: float


def show(comparisons: Iterable[Comparison]) -> bool:
    """Prints each as it comes. Whether all met their targets."""
    print(f"{'':46}{'CPU seconds':^19}{'':16}{'mean error':^20}")
    print(
        f"{'work':34}{'peer':12}{'whycheck':>9}{'peer':>10}{'ratio':>9}{'target':>7}{'whycheck':>10}{'peer':>10}"
    )
    met = True
    for work, peer, ours, theirs, target, our_error, their_error in comparisons:
        met &= theirs / ours >= target
        print(
            f"{work:34}{peer:12}{ours:>9.4f}{theirs:>10.4f}{theirs / ours:>8.1f}x{target:>6}x"
            f"{our_error:>10.1e}{their_error:>10.1e}",
            flush=True,
        )
    return met


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process."""
    cpu: float
    silence: float
    """The longest time in which a terminal on standard error got nothing."""
    printed: str
    """The last line of standard output."""


def measure(*arguments: object, **environment: str) -> Usage:
    """Run Python with these arguments."""
    line = [sys.executable, launcher.__file__, *map(str, arguments)]
    environment = os.environ | {"TERM": "xterm"} | environment
    return Usage(*json.loads(subprocess.check_output(line, env=environment)))


def command(*arguments: object, **environment: str) -> tuple[float, float]:
    """Run whycheck in an empty folder. Return the seconds and the megabytes."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return measure("-m", "whycheck", *arguments, **environment)[:2]


def in_a_new_process(work: Callable[[int], tuple[float, ...]], size: int) -> tuple[float, ...]:
    """What `work` gives, and then the peak megabytes."""
    # An empty fork server is a small parent, as `launcher` is for a command.
    context = get_context("forkserver")
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_with_peak, work, size).result()


def _with_peak(work: Callable[[int], tuple[float, ...]], size: int) -> tuple[float, ...]:
    warnings.simplefilter("ignore", wc.Notice)
    with threadpool_limits(1):
        seconds = work(size)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return *seconds, peak / _PEAK_UNITS


def reference_file(name: str) -> Path:
    if not (folder := os.environ.get("WHYCHECK_REFERENCE_DATA")):
        sys.exit(f"Set WHYCHECK_REFERENCE_DATA to the folder that holds {name}.")
    return Path(folder, name).absolute()
