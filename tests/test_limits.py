"""Past each limit the refusal is clear, and fits under a cap on memory and time."""

import ast
import gzip
import json
import os
import re
import subprocess
from importlib import import_module
from pathlib import Path

import pytest
from process_helpers import started

ROOT = Path(__file__).parents[1]
CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, [2**31] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [90] * 2)
from whycheck.cli import main

for arguments in json.load(sys.stdin):
    sys.argv, said = ["whycheck", *arguments], io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    said.seek(0)
    print(json.dumps([status, " ".join(said.read().split())]), flush=True)
"""
# The cap counts addresses, and glibc reserves 64 MB of them for each thread that has an arena.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_ARENA_MAX"), "1")
TINY = ["--folds", "2", "--repeats", "1", "--jobs", "1"]
WIDE_RULE = " xor ".join(f"f{n}" for n in range(1, 41))
REFUSED = {
    "limit of 200 MB": ["inspect", "huge.csv"],
    "once unpacked, is larger than the limit": ["inspect", "bomb.csv.gz"],
    "limit of 2,000,000 rows": ["inspect", "long.csv"],
    "limit of 2,000 columns": ["inspect", "wide.csv"],
    "limit of 30,000,000 cells": ["inspect", "sparse.arff"],
    "1,001 feature columns": ["bench", "--data", "attributes.csv"],
    "classes, and the limit is 100": ["encodings", "levels.csv", "--target", "c0"],
    "from 2 to 200, not 1000000000": ["bench", "--rule", "f1", "--features", "1000000000"],
    "the limit is 100,000": ["bench", "--rule", "f1 or " * 10**6 + "f2"],
    "deeper than 100": ["bench", "--rule", "(" * 50_000 + "f1"],
    "up to 65,536 cases": ["bench", "--rule", WIDE_RULE, "--truth", "flips"],
    "less than or equal to 20": ["bench", "--explainers", "exact_shapley(max_players=40)"],
    "500,000 tasks, and the limit is 50,000": ["bench", "--repeats", "1000", "--folds", "100"],
    "makes 101 explainers": ["bench", "--explainers", f"lime(samples={list(range(100, 201))})"],
    "60,000 tasks": ["encodings", *["breast-cancer"] * 20, "--splits", "1000"],
    "less than or equal to 1000": ["bench", "--repeats", "1000000000"],
}
SKIPPED = {
    "limit of 5,000 columns": ["bench", "--data", "levels.csv", "--rule", "flag", *TINY],
    "differ in more than 20 players": [
        *("bench", "--rule", "f1", "--features", "60", "--explainers", "exact_shapley"),
        *("--models", "logistic", *TINY),
    ],
}
ROW_IN_THE_MANUAL = {
    "MAX_ENUMERATED": "Possible rows, for trying them all in a proof",
    "MAX_BYTES": "Size of a file, also once unpacked",
    "MAX_ROWS": "Rows of a file",
    "MAX_WIDTH": "Columns of a file",
    "MAX_CELLS": "Values in a file",
    "MAX_COLUMNS": "Features of a gold file or your own model",
    "MAX_CLASSES": "Classes",
    "MAX_ENCODED_COLUMNS": "Columns that an encoding makes",
    "MAX_ENCODED_CELLS": "Values that an encoding makes",
    "MAX_LENGTH": "Characters in a rule",
    "MAX_NESTING": "Nesting of a rule",
    "MAX_FEATURES": "Boolean features made for a rule",
    "MAX_ENUMERATED_FEATURES": "Boolean features whose combinations are all generated",
    "MAX_TRUTH_TABLE": "Rows of a rule's truth table",
    "MAX_PATH_ATTRIBUTES": "Attributes on one path of a tree, for exact values from its structure",
    "MAX_DIFFERING": "Attributes in which two rows differ, for exact Shapley values",
    "MAX_PAIR_VALUES": "Interactions, as rows x pairs of attributes",
    "MAX_ESTIMATED_ATTRIBUTES": "Attributes, for estimated interactions",
    "MAX_SWEEP": "Explainers that one sweep makes",
    "MAX_STATES": "Possible rows, for caching predictions",
    "MAX_EPOCHS": "Epochs of the network in `bench`",
    "MAX_TASKS": "Tasks of a run",
}


def table(columns, rows):
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)])


def write_files(folder):
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(2**33)
    (folder / "bomb.csv.gz").write_bytes(gzip.compress(b"a,b\n" * 2**22) * 500)
    (folder / "long.csv").write_text("a,b\n" * 10_000_000)
    (folder / "wide.csv").write_text(("a," * 1_000_000 + "a\n") * 3)
    declared = "".join(f"@attribute a{n} numeric\n" for n in range(1_500))
    (folder / "sparse.arff").write_text(f"@relation r\n{declared}@data\n" + "{1 1}\n" * 1_000_000)
    names = [f"c{n}" for n in range(1_001)]
    rows = ([row % 2] * 1_002 + ["['c0']"] for row in range(8))
    (folder / "attributes.csv").write_text(table([*names, "y", "explanation"], rows))
    rows = ([*(f"v{row // 2 * n % 1_499}" for n in range(1, 7)), row % 2] for row in range(6_000))
    (folder / "levels.csv").write_text(table([*names[:6], "flag"], rows))


@pytest.mark.slow_process
def test_every_limit_is_refused_within_a_cap_on_memory_and_time(tmp_path):
    write_files(tmp_path)
    cases = REFUSED | SKIPPED
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started("-c", CAPPED, cwd=tmp_path, env=os.environ | ONE_THREAD, **pipes) as run:
        lines = run.communicate(json.dumps(list(cases.values())), timeout=600)[0].splitlines()
    wrong = {
        words: (status, said[-300:])
        for words, (status, said) in zip(cases, map(json.loads, lines), strict=False)
        if words not in said or status != (2 if words in REFUSED else 0)
    }
    assert (wrong, list(cases)[len(lines) :]) == ({}, [])


def limits_in_the_source():
    """Each public `MAX_` constant's name and value, from every module that defines one."""
    for path in (ROOT / "src").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
        for statement in ast.parse(path.read_text("utf-8")).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                for node in ast.walk(statement):
                    is_defined = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                    if is_defined and node.id.startswith("MAX_"):
                        yield node.id, getattr(import_module(module), node.id)


def limits_in_the_manual():
    """For each row's title, the number that opens its limit, as in `2,000`, `2^63` or `200 MB`."""
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    rows = re.findall(r"^\| ([^|]+) \| (\d[\d,]*)(?:\^(\d+))?( MB)?", page, re.M)
    return {
        title: int(digits.replace(",", "")) ** int(power or 1) * (2**20 if megabytes else 1)
        for title, digits, power, megabytes in rows
    }


def test_every_limit_in_the_source_has_its_value_in_its_own_row_of_the_manual():
    source, manual = set(limits_in_the_source()), limits_in_the_manual()
    assert source == {(name, manual.get(title)) for name, title in ROW_IN_THE_MANUAL.items()}
