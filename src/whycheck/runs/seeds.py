"""A task's randomness comes from its identity, never from when or where it runs."""

import numpy as np

from whycheck._arrays import digest


def seed_for(*identity: str | int) -> int:
    return int(digest(*map(str, identity))[:8], 16)


def rng_for(*identity: str | int) -> np.random.Generator:
    return np.random.default_rng(int(digest(*map(str, identity)), 16))
