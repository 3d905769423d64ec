"""Particle swarm search of the unit cube."""

from collections.abc import Callable

import numpy as np

from whycheck._arrays import Floats

# Clerc and Kennedy's constriction, under which a swarm settles without a speed limit.
_INERTIA, _PULL = 0.7298, 1.49618


def maximise(
    score: Callable[[Floats], float],
    dimensions: int,
    particles: int,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Floats, float]:
    """The best point and its score. Each particle is scored at its start and after each step."""
    # A Latin hypercube, so that even a few particles span every range.
    strata = rng.permuted(np.tile(np.arange(particles), (dimensions, 1)), axis=1).T
    positions = (strata + rng.random(strata.shape)) / particles
    velocities = (rng.random(positions.shape) - positions) / 2
    best, best_scores = positions.copy(), np.array([score(point) for point in positions])
    for _ in range(steps):
        own, shared = _PULL * rng.random((2, *positions.shape))
        leader = best[best_scores.argmax()]
        velocities = (
            _INERTIA * velocities + own * (best - positions) + shared * (leader - positions)
        )
        moved = positions + velocities
        positions = moved.clip(0, 1)
        # Bouncing back keeps a particle from spending its few steps on one point of a wall.
        velocities[moved != positions] *= -0.5
        scores = np.array([score(point) for point in positions])
        improved = scores > best_scores
        best[improved], best_scores[improved] = positions[improved], scores[improved]
    return best[best_scores.argmax()], float(best_scores.max())
