"""Gives each numeric library one thread, here and in child processes. Import it before they are."""

import os

for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
# whycheck takes its default `jobs` from this.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
