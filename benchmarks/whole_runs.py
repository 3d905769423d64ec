"""The command line as users run it: start-up, compilation, workers, and larger tables."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from timing import SOURCE, command, released_source

MOST_MEGABYTES, LEAST_SPEEDUP = 2_000, 1.7
MOST_TIME, MOST_DISK = 2 / 3, 1 / 3
USUAL = {"rows": 3_000, "attributes": 10, "levels": 5}


def start_up() -> bool:
    """`--help`, and the first run's compilation."""
    seconds = min(command("--help")[0] for _ in range(5))
    print(f"--help: {seconds:.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        flags = ["bench", "--suite", "xor", "--repeats", 1, "--folds", 2, "--jobs", 1]
        first, second = (command(*flags, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
    print(f"Compilation for bench, once for each installation: {first - second:.0f} s")
    return seconds < 0.5


def workers() -> bool:
    """Two workers against one."""
    one, two = (command("bench", "--repeats", 5, "--jobs", jobs)[0] for jobs in (1, 2))
    print(f"bench --repeats 5: {one:.0f} s on one worker, {two:.0f} s on two: {one / two:.2f}x")
    return one / two >= LEAST_SPEEDUP


def growth() -> bool:
    """Two folds of every explainer on a table, at ten times the rows, attributes and levels."""
    peaks = []
    for grown in (None, *USUAL):
        size = {name: 10 * count if name == grown else count for name, count in USUAL.items()}
        codes = np.random.default_rng(0).integers(
            size["levels"], size=(size["rows"], size["attributes"])
        )
        half = [f"v{level}" for level in range(size["levels"] // 2)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            ("v" + pd.DataFrame(codes).add_prefix("a").astype(str)).to_csv(path, index=False)
            flags = ["--repeats", 1, "--folds", 2, "--max-rows", 200, "--jobs", 1]
            seconds, peak = command(
                "bench", "--data", path, "--rule", f"a0 in {half} xor a1 in {half}", *flags
            )
        print(
            ", ".join(f"{count:,} {name}" for name, count in size.items())
            + f": {seconds:.0f} s, {peak:.0f} MB"
        )
        peaks.append(peak)
    return max(peaks) < MOST_MEGABYTES


def paper() -> bool:
    """The suite `paper` in one process, beside an earlier release: CPU time and disk."""
    with released_source() as release:
        then, now = _paper_run(release), _paper_run(SOURCE)
    print(f"{'':36}{'then':>8}{'now':>8}{'share':>8}{'target':>8}")
    for name, before, after, target in [
        ("CPU seconds", then.cpu, now.cpu, MOST_TIME),
        ("  without `shapley`, which is new", then.cpu, now.cpu - now.of_shapley, MOST_TIME),
        ("Megabytes on disk", then.megabytes, now.megabytes, MOST_DISK),
    ]:
        print(f"{name:36}{before:>8.0f}{after:>8.0f}{after / before:>8.2f}{target:>8.2f}")
    steps = pd.concat({"then": then.steps, "now": now.steps}, axis=1).fillna(0)
    print(steps[steps.max(axis=1) > 0.01 * then.cpu].round().to_string())
    return now.cpu <= MOST_TIME * then.cpu and now.megabytes <= MOST_DISK * then.megabytes


class _PaperRun(NamedTuple):
    cpu: float
    megabytes: float
    steps: pd.Series
    """Seconds, by the kind of data set and the explainer."""

    @property
    def of_shapley(self) -> float:
        return self.steps.xs("shapley", level="explainer").sum()


def _paper_run(source: Path) -> _PaperRun:
    with tempfile.TemporaryDirectory() as folder:
        flags, where = ["bench", "--jobs", 1, "--suite"], {"PYTHONPATH": str(source)}
        # Once untimed, for compilation.
        command(*flags, "xor,flows", "--repeats", 1, "--folds", 2, "--max-rows", 1700, **where)
        started = sum(os.times()[2:4])
        command(*flags, "paper", "--out", folder, **where)
        cpu = sum(os.times()[2:4]) - started
        blocks = sum(path.stat().st_blocks for path in Path(folder).rglob("*"))
        timings = pd.read_csv(Path(folder, "results.csv")).query("metric == 'seconds'")
    kinds = timings["dataset"].where(timings["dataset"] == "flows", "Boolean")
    steps = timings["value"].groupby([kinds, timings["explainer"].fillna("training")]).sum()
    return _PaperRun(cpu, blocks * 512 / 1e6, steps)
