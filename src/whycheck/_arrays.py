"""Array types, and the few array helpers that every layer uses."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]
Codes = NDArray[np.int32]
"""Rows x attributes: each cell is the position of the value among its attribute's levels."""
Labels = NDArray[Any]
"""What a model learns: classes, which count from 0, or the floats of a quantity."""

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def compiled(
    function: Callable[_Arguments, _Returned],
    *,
    reorders: bool = True,
    inline: bool = False,
    inner: bool = False,
) -> Callable[_Arguments, _Returned]:
    """Compile a hot loop. Sums may be reordered, which lets them use vector instructions.

    An `inner` loop is compiled only into the kernels that call it, which takes less time.
    """
    import numba.extending

    jit: Any = numba.njit
    fastmath = {"reassoc", "contract"} if reorders else False
    options = {"fastmath": fastmath, "nogil": True, "inline": "always" if inline else "never"}
    if inner:
        return numba.extending.register_jitable(**options)(function)
    options["no_cfunc_wrapper"] = True
    try:
        kernel = jit(cache=True, **options)(function)
    except RuntimeError:
        # Numba found nowhere to write its cache, so each process compiles afresh.
        kernel = jit(**options)(function)
    return cast("Callable[_Arguments, _Returned]", kernel)


def is_quantity(labels: Labels) -> bool:
    return labels.dtype.kind == "f"


def standard_scores(numbers: Floats) -> Floats:
    """Return the z-scores of the numbers, with 0 for a gap."""
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return np.zeros(len(numbers))
    return np.asarray(np.nan_to_num((numbers - known.mean()) / (known.std() or 1)))


def batches(count: int, cost_each: int, budget: int) -> Iterator[slice]:
    """Slices that cover `count` items, each within the budget or holding a single item."""
    step = max(1, budget // max(1, cost_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def distinct_rows(rows: NDArray[Any]) -> tuple[Indices, Indices]:
    """Where each distinct row of whole numbers or flags first appears, and each row's kind.

    Kinds are numbered in order of appearance. This hashes, where `np.unique(axis=0)` sorts.
    """
    words = (
        packed(rows).view(np.int64)
        if rows.dtype == bool
        else rows.astype(np.int64, casting="same_kind", copy=False)
    )
    return distinct_words(np.ascontiguousarray(words))


@compiled
def distinct_words(rows: Indices) -> tuple[Indices, Indices]:
    """`distinct_rows` of 64-bit integers, which other kernels can call."""
    last = 1
    while last < 2 * len(rows):
        last = 2 * last + 1
    slots, count = np.empty(last + 1, dtype=np.int64), 0
    for slot in range(last + 1):
        slots[slot] = -1
    first, kinds = np.empty(len(rows), dtype=np.int64), np.empty(len(rows), dtype=np.int64)
    for row in range(len(rows)):
        mixed = 0
        for column in range(rows.shape[1]):
            # Multiplying by an odd constant and folding the halves spreads regular rows.
            mixed = (mixed ^ rows[row, column]) * 0x2545F4914F6CDD1D
            mixed ^= mixed >> 32
        slot = ((mixed * 0x2545F4914F6CDD1D) >> 32) & last
        while slots[slot] >= 0:
            differences = 0
            for column in range(rows.shape[1]):
                differences |= rows[row, column] ^ rows[first[slots[slot]], column]
            if not differences:
                break
            slot = (slot + 1) & last
        if slots[slot] < 0:
            slots[slot], first[count], count = count, row, count + 1
        kinds[row] = slots[slot]
    return first[:count], kinds


@compiled
def look_up(codes: Codes, owners: Indices, values: NDArray[Any], starts: Indices) -> NDArray[Any]:
    """`values[starts[: len(owners)] + codes[:, owners]]`"""
    found = np.empty((len(codes), len(owners)), dtype=values.dtype)
    for row in range(len(codes)):
        own, filled = codes[row], found[row]
        for column in range(len(owners)):
            # An unsigned index spares the check for a negative one.
            filled[column] = values[np.uint64(starts[column] + own[np.uint64(owners[column])])]
    return found


def looking_up(by_attribute: Sequence[NDArray[Any]]) -> Callable[[Codes], NDArray[Any]]:
    """Return the function that replaces each code of some rows by its attribute's entry for it."""
    starts, values = np.cumsum([0, *map(len, by_attribute)]), np.concatenate(by_attribute)
    return lambda codes: look_up(codes, np.arange(len(by_attribute)), values, starts)


def packed(masks: Mask) -> NDArray[np.uint64]:
    """Each row of flags as 64-bit words."""
    octets = np.zeros((len(masks), 8 * -(-masks.shape[1] // 64)), dtype=np.uint8)
    octets[:, : -(-masks.shape[1] // 8)] = np.packbits(masks, axis=1)
    return octets.view(np.uint64)


def all_subsets(count: int) -> Mask:
    """The 2**count rows of flags, counting in binary with the first column most significant."""
    return ((np.arange(2**count)[:, None] >> np.arange(count)[::-1]) & 1).astype(np.bool_)


def all_states(sizes: Indices) -> Codes:
    """Every row of codes, counting with the first attribute most significant."""
    varying = sizes > 1
    states = np.zeros((math.prod(sizes.tolist()), len(sizes)), dtype=np.int32)
    # NumPy allows only 64 axes, and constant attributes need none.
    states[:, varying] = np.indices(sizes[varying].tolist()).reshape(-1, len(states)).T
    return states


def independent_rows(rows: Codes, count: int, rng: np.random.Generator) -> Codes:
    """New rows, in which each attribute is drawn from a row of its own."""
    width = rows.shape[1]
    cells = width * rng.integers(len(rows), size=(count, width)) + np.arange(width)
    return np.asarray(rows.take(cells))


def digest(*parts: str | NDArray[Any]) -> str:
    """A fingerprint of texts and arrays."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            content = part.encode(errors="backslashreplace")
        else:
            content = f"{part.dtype.str}{part.shape}".encode() + part.tobytes()
        hasher.update(hashlib.sha256(content).digest())
    return hasher.hexdigest()
