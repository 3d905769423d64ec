"""Draws an explanation's interactions: one row's as bars, and many rows' as a matrix."""

from typing import TYPE_CHECKING

import numpy as np
from rich.cells import cell_len

from whycheck._arrays import Floats, Indices
from whycheck._errors import counted
from whycheck.explaining.attributions.drawing import (
    AS_LINES,
    add_captions,
    bar_figure,
    number_axis,
    write_beside,
)
from whycheck.explaining.attributions.values import Explained
from whycheck.explaining.attributions.wording import (
    MARGIN,
    Digits,
    headline,
    measure_of,
    provenance,
    strongest_pairs,
)
from whycheck.report.plots import GREY, new_axes, shade, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PAIRS, _MOST_ATTRIBUTES = 12, 12
_NAME_WIDTH = 20
_NO_PAIR = "No pair interacts, to the digits that are shown."


def pair_bars(found: Explained, position: int, label: object) -> "Figure":
    """A bar for each of the row's strongest pairs."""
    assert found.pairs is not None
    pairs, digits = (
        strongest_pairs(found, position, _MOST_PAIRS),
        Digits.for_pairs(found, position),
    )
    names, values, errors = zip(*pairs, strict=True)
    figure, axes = bar_figure(names, values, errors)
    count = found.pairs.shape[1]
    note = f"The strongest {len(pairs)} of {count:,} pairs." if len(pairs) < count else ""
    if not any(map(digits.shows, values + errors)):
        note = _NO_PAIR
        # Or rounding errors would fill the axes.
        least = digits.least or np.abs(found.values[position]).max()
        axes.set_xlim(-least, least)
    numbers = [f"{digits.signed(each.value)} {digits.margin(each.error)}" for each in pairs]
    write_beside(axes, [each.strip() for each in numbers])
    number_axis(axes.xaxis, f"Interaction{_in_measure(found, found.targets[[position]])}")
    add_captions(figure, headline(found, position, label), note, provenance(found, AS_LINES))
    return figure


def pair_matrix(found: Explained) -> "Figure":
    """Each pair's mean absolute interaction, for the attributes that are in the strongest pairs."""
    from matplotlib.colors import LinearSegmentedColormap

    assert found.pairs is not None
    names = found.table.names
    sizes = _as_matrix(np.abs(found.pairs).mean(axis=0), len(names))
    shown = np.argsort(-sizes.max(axis=1), kind="stable")[:_MOST_ATTRIBUTES]
    below = np.tri(len(shown) - 1, dtype=bool)
    cells = np.ma.masked_array(sizes[np.ix_(shown[1:], shown[:-1])], ~below)
    # Beside the attributions, so that rounding errors are not blown up into a pattern.
    largest = max(sizes.max(), 1e-3 * np.abs(found.values).mean(axis=0).max()) or 1
    digits = Digits.for_size(largest)
    labels = [wrapped(names[n], _NAME_WIDTH, 2) for n in shown]
    figure, axes = new_axes(*_matrix_inches(labels, digits.plain(largest)))
    shades = LinearSegmentedColormap.from_list("sizes", [shade(0), shade(1)])
    edges = np.arange(len(shown)) - 0.5
    mesh = axes.pcolormesh(edges, edges, cells, cmap=shades, vmin=0, vmax=largest, ec="white")
    for row, column in np.argwhere(below):
        text = digits.plain(cells[row, column])
        axes.text(column, row, text, ha="center", va="center", fontsize="small")
    axes.set_yticks(range(len(below)), labels[1:])
    axes.set_xticks(range(len(below)), labels[:-1], rotation=40, ha="right", rotation_mode="anchor")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(mesh, ax=axes, aspect=30, pad=0.02)
    bar.ax.spines[:].set_color(GREY)
    measure = _in_measure(found, None if found.is_mirrored else found.targets)
    number_axis(
        bar.ax.yaxis, f"Mean absolute interaction{measure}", width=int(7 * figure.get_figheight())
    )
    note = ""
    if not digits.shows(sizes.max()):
        note = _NO_PAIR
    elif len(shown) < len(names):
        note = f"Of {len(names):,} attributes, the {len(shown)} in the strongest pairs are shown."
    title = f"Mean size of the interactions in {counted(len(found.rows), 'row')}"
    add_captions(figure, title, note, provenance(found, _mean_margin(found, shown)))
    return figure


def _as_matrix(by_pair: Floats, width: int) -> Floats:
    matrix = np.zeros((width, width))
    matrix[np.triu_indices(width, 1)] = by_pair
    return matrix + matrix.T


def _matrix_inches(labels: list[str], widest_number: str) -> tuple[float, float]:
    name = 0.08 * max(cell_len(line) for label in labels for line in label.split("\n"))
    cells, cell = len(labels) - 1, max(0.5, 0.16 + 0.075 * len(widest_number))
    return 1.6 + name + max(cells * cell, 3.5), 1.3 + 0.65 * name + max(cells * 0.4, 2.4)


def _in_measure(found: Explained, targets: Indices | None) -> str:
    return f" in the {measure_of(found, targets, 'of')}" if found.measure else ""


def _mean_margin(found: Explained, shown: Indices) -> str:
    """The margins in words. A size's mean is off by no more than the mean error is."""
    if found.pair_errors is None:
        return ""
    means = _as_matrix(found.pair_errors.mean(axis=0), found.rows.shape[1])
    error = means[np.ix_(shown, shown)].max()
    margin = Digits.for_size(10 * MARGIN * error).margin(error) or "0"
    return f"with a mean 95% margin of up to {margin}; a smaller size may be only noise"
