"""k-means as scikit-learn does it, compiled: on a fold's rows its overhead is most of the time."""

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Floats, Indices, compiled

_STARTS, _MOST_ROUNDS, _TOLERANCE = 10, 300, 1e-4
_COLUMNS_AT_ONCE = 4

Singles = NDArray[np.float32]


def kmeans(points: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
    """The centres, and each point's cluster: the best of ten runs from greedy k-means++ starts."""
    mean = points.mean(axis=0)
    scale = np.abs(points - mean).max() or 1
    # Single precision is twice as fast, and the centres are to be rounded to levels.
    by_column = np.ascontiguousarray((points - mean).T / scale, dtype=np.float32)
    tolerance = _TOLERANCE * float(by_column.var(axis=1).mean())
    by_column = np.pad(by_column, ((0, -len(mean) % _COLUMNS_AT_ONCE), (0, 0)))
    draws = rng.random((_STARTS, count, 2 + int(np.log(count))))
    runs = (_lloyd(by_column, _spread_out(by_column, each), tolerance) for each in draws)
    _, centres, clusters = min(runs, key=lambda run: run[0])
    return scale * centres[:, : len(mean)] + mean, clusters


@compiled
def _squared_distances(by_column: Singles, centre: Singles, distances: Singles) -> None:
    """Fills in each point's squared distance from the centre.

    Not by a matrix product: on flags many distances tie, and each BLAS kernel breaks ties its way.
    """
    distances[:] = 0
    for first in range(0, len(centre), _COLUMNS_AT_ONCE):
        values, own = by_column[first:], centre[first:]
        for point in range(len(distances)):
            total = distances[point]
            for column in range(_COLUMNS_AT_ONCE):
                gap = values[column, point] - own[column]
                total += gap * gap
            distances[point] = total


@compiled
def _spread_out(by_column: Singles, draws: Floats) -> Singles:
    """The starting centres of greedy k-means++.

    Each centre is the best of a few points, drawn by their squared distance from the others.
    """
    width, size = by_column.shape
    centres, nearest = np.empty((len(draws), width), np.float32), np.full(size, np.inf, np.float32)
    tried, kept = np.empty_like(nearest), np.empty_like(nearest)
    cumulative = np.arange(1.0, size + 1)
    for centre in range(len(draws)):
        least = np.inf
        for draw in draws[centre, : draws.shape[1] if centre else 1]:
            point, total = min(np.searchsorted(cumulative, draw * cumulative[-1]), size - 1), 0.0
            _squared_distances(by_column, by_column[:, point].copy(), tried)
            for other in range(size):
                tried[other] = min(tried[other], nearest[other])
                total += tried[other]
            if total < least:
                least, kept, tried = total, tried, kept
                for column in range(width):
                    centres[centre, column] = by_column[column, point]
        nearest, kept = kept, nearest
        cumulative = np.cumsum(nearest.astype(np.float64))
    return centres


@compiled
def _lloyd(
    by_column: Singles, centres: Singles, tolerance: float
) -> tuple[float, Singles, Indices]:
    """Gives the sum of squared distances, the centres, and each point's cluster."""
    width, size = by_column.shape
    points = np.ascontiguousarray(by_column.T)
    by_centre, least = np.empty((len(centres), size), np.float32), np.empty(size, np.float32)
    has_moved = np.ones(len(centres), np.bool_)
    clusters, before = np.zeros(size, dtype=np.int32), np.full(size, -1)
    sums, counts, moved = np.zeros(centres.shape), np.zeros(len(centres)), np.inf
    for _ in range(_MOST_ROUNDS):
        least[:] = np.inf
        for centre in range(len(centres)):
            own, distances = np.int32(centre), by_centre[centre]
            if has_moved[centre]:
                _squared_distances(by_column, centres[centre], distances)
            for point in range(size):
                clusters[point] = own if distances[point] < least[point] else clusters[point]
                least[point] = min(distances[point], least[point])
        if moved <= tolerance:
            break
        # Only the points that changed cluster change the sums.
        has_moved[:] = False
        for point in range(size):
            old, new = before[point], clusters[point]
            if old != new:
                before[point], counts[new] = new, counts[new] + 1
                counts[old] -= old >= 0
                has_moved[old] = has_moved[new] = True
                for column in range(width):
                    sums[new, column] += points[point, column]
                    sums[old, column] -= points[point, column] * (old >= 0)
        moved = 0.0
        for centre in range(len(centres)):
            for column in range(width if counts[centre] else 0):
                middle = sums[centre, column] / counts[centre]
                moved += (middle - centres[centre, column]) ** 2
                centres[centre, column] = middle
    return least.astype(np.float64).sum(), centres, clusters.astype(np.int64)
