"""The command line as users run it: start-up, compilation, workers, and larger tables."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import command

MOST_MEGABYTES, LEAST_SPEEDUP = 2_000, 1.7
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
    """The suite `paper` in one process: CPU time and disk."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["bench", "--jobs", 1, "--suite"]
        # Once untimed, for compilation.
        command(*flags, "xor,flows", "--repeats", 1, "--folds", 2, "--max-rows", 1700)
        started = sum(os.times()[2:4])
        command(*flags, "paper", "--out", folder)
        cpu = sum(os.times()[2:4]) - started
        blocks = sum(path.stat().st_blocks for path in Path(folder).rglob("*"))
        timings = pd.read_csv(Path(folder, "results.csv")).query("metric == 'seconds'")
    kinds = timings["dataset"].where(timings["dataset"] == "flows", "Boolean")
    steps = timings["value"].groupby([kinds, timings["explainer"].fillna("training")]).sum()
    print(f"{cpu:.0f} CPU seconds, {blocks * 512 / 1e6:.0f} MB on disk")
    print(steps[steps > 0.01 * cpu].round().to_string())
    return True
