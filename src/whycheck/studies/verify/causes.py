"""Names the likely cause of a failure, from the marks that each kind of mistake leaves."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from whycheck._arrays import Floats, Mask
from whycheck._errors import counted, listed
from whycheck.explaining.units import UNITS_OF_OUTPUT
from whycheck.metrics.stored import centred, cosine, likeness, size
from whycheck.studies.verify.checks import Checks

_MOST_SHIFTED = 10
_UNRELATED, _RELATED = 0.3, 0.7
_NEARLY_ALL = 0.9


class Cause(NamedTuple):
    kind: str
    text: str


_MODEL = Cause(
    "model",
    "the values are those of another model, such as an older version of this one, or of rows that "
    "have changed since. A method that does not add up, such as LIME, also looks like this: say so "
    "with `adds_up=False` or --no-adds-up.",
)
_CALIBRATOR = Cause(
    "calibrator",
    "the model is a calibrator, and the values add up neither to its output nor to that of the "
    "models inside it. Give the model that they were computed from.",
)
_METHOD = Cause(
    "method",
    "the values share the output out in another way than Shapley values do for this background. "
    "Their method or their background may be very different. Give the rows that the explainer used "
    "as the background, and the model itself rather than a function.",
)
_BASE = (
    "the base value does not belong to these values, as when a model's intercept has changed. "
    "With another base value, they add up."
)


def likely_cause(checks: Checks, unpinned: Checks | None = None) -> Cause:
    """Return the first cause whose marks are there. The most telling marks are looked for first.

    `unpinned` holds the same checks with any unit and class allowed, if the user required one.
    """
    if unpinned and (cause := _constant(checks) or _other_meaning(checks, unpinned)):
        return cause
    guess, library = checks.guess, checks.guess.reference.library
    if checks.settings.adds_up and guess.is_off.any():
        suspects, otherwise = _WHERE_SUMS_MISS, _CALIBRATOR if library.uncalibrated() else _MODEL
    elif checks.settings.adds_up and guess.base_misses.any():
        advice = " If it holds a `base_margin`, leave the base value out."
        return Cause("base", _BASE + advice * library.takes_base_margin)
    else:
        suspects, otherwise = _WHERE_SUMS_HOLD, _METHOD
    return next(filter(None, (suspect(checks) for suspect in suspects)), otherwise)


def _constant(checks: Checks) -> Cause | None:
    values = checks.guess.values
    varying = centred(values, checks.guess.targets), values - values[0]
    if min(map(np.linalg.norm, varying)) > 1e-6 * np.linalg.norm(values):
        return None
    return Cause("constant", "every row has the same values, so they say nothing about the row.")


def _other_meaning(checks: Checks, unpinned: Checks) -> Cause | None:
    """Values that fit a unit or a class that the user ruled out."""
    guess, other = checks.guess, unpinned.guess
    if checks.settings.adds_up:
        verb, fits = "add up", guess.is_off.any() and other.clearly_adds_up
    else:
        statuses = {outcome.status for outcome in unpinned.outcomes.values()}
        verb, fits = "fit the model", not statuses & {"failed", "not made"}
    if not fits:
        return None
    toward = ""
    # What the user left open was only a guess, and so is not at fault.
    if checks.settings.toward is not None and (other.targets != guess.targets).any():
        toward = f"toward {other.toward_text}, not {guess.toward_text}"
    names, output = {other.unit.name, guess.unit.name}, checks.settings.output
    if output and len(names) > 1 and not names.issubset(UNITS_OF_OUTPUT[output]):
        unit = f"in {other.unit.name}, not {guess.unit.name}"
        return Cause("unit", f"the values {verb} {unit}{toward and ', and '}{toward}.")
    if not toward:
        return None
    if guess.reference.real.shape[1] == 2 and (other.targets != guess.targets).all():
        return Cause("toward", f"the signs are reversed. The values {verb} {toward}.")
    return Cause("toward", f"the values {verb} {toward}.")


def _classes(checks: Checks) -> Cause | None:
    guess, (_, count) = checks.guess, checks.guess.layout.sums.shape
    fits = [
        np.ptp(sums[:, None] - guess.unit.outputs, axis=0) <= 2 * guess.tolerances.max()
        for sums in guess.layout.sums.T
    ]
    if count == 1 or not np.any(fits, axis=1).all() or np.diag(fits).all():
        return None
    return Cause("classes", "the classes are in another order than the model's.")


def _scale(checks: Checks) -> Cause | None:
    guess = checks.guess
    # A factor near 1 also comes of a small attribute that is missing, or of one tree too many.
    if (factor := guess.factor) is None or abs(factor - 1) < 0.1:
        return None
    if abs(factor + 1) < 0.01:
        return Cause("scale", "the signs are reversed.")
    return Cause("scale", f"the values are {factor:.3g} times the model's {guess.unit.name}.")


def _reordered(checks: Checks) -> Cause | None:
    """Rows that miss their own outputs, but hit those of other rows."""
    guess, shape, off = checks.guess, checks.guess.layout.sums.shape, checks.guess.off_rows
    sums, outputs = guess.sums.reshape(shape), guess.outputs.reshape(shape)
    allowed = 2 * np.median(guess.tolerances)

    def agree(own: Floats, others: Floats) -> bool:
        return bool(np.ptp(own - others, axis=0).max() <= 2 * allowed)

    # Under coarse rounding, rows that miss by a little would pass for each other.
    if len(off) < 2 or size(guess.misses[guess.is_off]) < 3 * allowed:
        return None
    for shift in sorted({*range(-_MOST_SHIFTED, _MOST_SHIFTED + 1)} - {0}, key=abs):
        rows = off[(off + shift >= 0) & (off + shift < len(sums))]
        if len(rows) >= 5 and agree(sums[rows], outputs[rows + shift]):
            return Cause(
                "rows",
                "the rows are out of step. Where the sums miss, the values are those of "
                f"{counted(abs(shift), 'row')} {'later' if shift > 0 else 'earlier'}.",
            )
    if agree(np.sort(sums[off], axis=0), np.sort(outputs[off], axis=0)) and (
        abs(guess.misses[guess.is_off].mean()) < size(guess.misses[guess.is_off]) / 2
        or len(off) > 0.8 * len(sums)
    ):
        return Cause("rows", "the rows are out of step. The values are there, in another order.")
    return None


def _one_attribute(checks: Checks) -> Cause | None:
    """Sums that miss by what some attributes lack."""
    guess, compared = checks.guess, checks.compared
    if not checks.settings.adds_up:
        return None
    misses = centred(guess.misses[compared.chosen], compared.targets)
    silent = checks.is_silent & ~checks.is_ignored & ~checks.is_fixed
    if silent.any() and likeness(misses, compared.differences[:, silent].sum(axis=1)) > _RELATED:
        return _zeroed(checks, silent)
    unlike = checks.departs | checks.is_doubtful
    if unlike.sum() == 1 and likeness(misses, compared.differences @ unlike) > 0.9:
        name = checks.named(unlike)
        return Cause("altered", f"the values of {name} were changed after they were computed.")
    return None


def _zeroed(checks: Checks, chosen: Mask) -> Cause:
    return Cause("zeroed", f"the values of {checks.named(chosen)} were zeroed or left out.")


def _zeroed_rows(checks: Checks) -> Cause | None:
    """Sums that miss only in rows that hold nothing."""
    guess = checks.guess
    if guess.values[guess.is_off].any():
        return None
    rows = counted(len(guess.off_rows), "row")
    return Cause("zeroed", f"the values of {rows} are all 0, as when missing ones were filled in.")


def _top_few(checks: Checks) -> Cause | None:
    """The same number of values in nearly every row, though not for the same attributes."""
    is_kept = checks.guess.values != 0
    counts = is_kept.sum(axis=1)
    if (most := counts.max()) == is_kept.any(axis=0).sum() or np.mean(counts == most) < _NEARLY_ALL:
        return None
    return Cause(
        "truncated",
        f"each row keeps only its top {counted(most, 'value')}, and the others are 0. Give them "
        "all, or leave the sums out with `adds_up=False` or --no-adds-up.",
    )


def _zeroed_here_and_there(checks: Checks) -> Cause | None:
    """Sums that miss by what the values that are 0 should have been."""
    guess, compared = checks.guess, checks.compared
    lost = np.where(compared.stored == 0, compared.exact, 0).sum(axis=1)
    misses = guess.misses[compared.chosen]
    if likeness(*(centred(each, compared.targets) for each in (-misses, lost))) < _RELATED:
        return None
    return Cause("truncated", "some values were set to 0, as when only the large ones are kept.")


def _other_rows(checks: Checks) -> Cause | None:
    """Values that have nothing to do with their rows: where the sums miss, if they should hold."""
    compared = checks.compared
    suspect = checks.guess.is_off[compared.chosen] | (not checks.settings.adds_up)
    stored, exact = (
        centred(x[suspect], compared.targets[suspect]) for x in (compared.stored, compared.exact)
    )
    if suspect.sum() < 5 or cosine(stored, exact) > _UNRELATED:
        return None
    return Cause("rows", "the rows are out of step, or the values are those of other rows.")


def _swapped(checks: Checks) -> Cause | None:
    distances, exact = checks.compared.distances, checks.compared.exact_centred
    # A column that fits two attributes alike stays where it is.
    moves = 1e-6 * checks.compared.total**2 * (1 - np.eye(len(distances)))
    places, holds = linear_sum_assignment(distances + moves)
    moved = places != holds
    before, after = distances[places, places][moved].sum(), distances[places, holds][moved].sum()
    if not (moved & checks.is_faulty).any() or after > before / 3:
        return None
    # An empty column holds no attribute that would have had values.
    least = 0 if checks.settings.adds_up else checks.limits.least_reason * checks.compared.total
    has_values = ~checks.is_ignored & (size(exact) > np.maximum(checks.compared.rounding, least))
    if (moved & checks.is_silent & has_values[holds]).any():
        return None
    names = [f"`{name}`" for name in checks.names]
    order = [n for n in np.argsort(-distances[places, places]) if moved[n]]
    first = order[0]
    if holds[holds[first]] == first and not checks.is_faulty[order[2:]].any():
        pair = sorted([first, holds[first]])
        if checks.exchange and list(checks.exchange.attributes) == pair:
            return _partly_swapped(checks)
        return Cause("swapped", f"the columns {names[pair[0]]} and {names[pair[1]]} are swapped.")
    pairs = [f"{names[n]} has those of {names[holds[n]]}" for n in order[:3]]
    return Cause("swapped", f"the values are in the wrong columns: {listed(pairs)}.")


def _partly_swapped(checks: Checks) -> Cause | None:
    if (exchange := checks.exchange) is None:
        return None
    first, second = (checks.names[n] for n in exchange.attributes)
    rows = checks.guess.count_rows(checks.compared.chosen)
    return Cause(
        "swapped",
        f"the columns `{first}` and `{second}` are swapped in some rows: at least "
        f"{len(exchange.rows):,} of the {rows:,} compared.",
    )


def _strays(checks: Checks) -> Cause | None:
    if not len(checks.strays):
        return None
    names, rows = checks.named(checks.is_faulty), counted(checks.stray_rows, "row")
    text = f"the values of {names} are wrong in {rows}."
    reference = checks.guess.reference
    if (
        reference.library.shap_crosses_splits
        and reference.contributions
        and checks.variant != "path"
    ):
        text += " With a background, shap can do that to a row whose number lies on a split."
    return Cause("altered", text)


def _moved(checks: Checks) -> Cause | None:
    """An attribute whose loss is another's gain."""
    compared, faulty = checks.compared, np.flatnonzero(checks.is_faulty)
    gaps = compared.differences
    pairs = [(n, other) for n in faulty for other in range(gaps.shape[1]) if other != n]
    if not pairs:
        return None
    first, second = min(pairs, key=lambda pair: gaps[:, pair[0]] @ gaps[:, pair[1]])
    least = _UNRELATED if checks.settings.adds_up else _RELATED
    if cosine(gaps[:, first], -gaps[:, second]) < least:
        return None
    # The giver is the one whose true values are what changed hands.
    lost = [cosine(-gaps[:, n], compared.exact_centred[:, n]) for n in (first, second)]
    giver, taker = (first, second) if lost[0] >= lost[1] else (second, first)
    if max(lost) < _RELATED or not (checks.is_silent[giver] or len(faulty) <= 2):
        return None
    names = checks.names
    # An attribute that is correlated with the giver can pass for the taker.
    text = f"the credit of `{names[giver]}` was moved, probably into `{names[taker]}`."
    return Cause("moved", text)


def _hidden_or_invented(checks: Checks) -> Cause | None:
    limit = checks.limits.least_reason
    if (hidden := checks.hidden > limit).any():
        if not checks.settings.adds_up:
            return _zeroed(checks, hidden)
        return Cause("moved", f"the credit of {checks.named(hidden)} was moved into others.")
    if (invented := checks.invented > limit).any():
        return Cause(
            "invented",
            f"{checks.named(invented)} got credit that belongs to other attributes, as under a "
            "method that follows correlations.",
        )
    return None


_WHERE_SUMS_MISS = [
    _constant,
    _classes,
    _zeroed_rows,
    _reordered,
    _top_few,
    _one_attribute,
    _scale,
    _zeroed_here_and_there,
    _other_rows,
]
_WHERE_SUMS_HOLD = [
    _constant,
    _swapped,
    _partly_swapped,
    _one_attribute,
    _moved,
    _other_rows,
    _hidden_or_invented,
    _strays,
]
