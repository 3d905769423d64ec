"""Draws an explanation: a row as a waterfall or bars; many as bars, dots or a matrix of pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from whycheck._arrays import Indices
from whycheck._errors import InputError, counted, listed, suggestion
from whycheck.explaining.attributions.dots import (
    AS_LINES,
    MOST_ATTRIBUTES,
    ROWS,
    Dots,
    add_margins,
    draw_beeswarm,
    draw_effect,
    mean_margin,
    shown_of,
)
from whycheck.explaining.attributions.settings import PlotKind
from whycheck.explaining.attributions.values import Explained
from whycheck.explaining.attributions.wording import (
    Digits,
    Pair,
    Share,
    axis_label,
    headline,
    largest,
    measure_of,
    provenance,
    shortfall,
    strongest_pairs,
)
from whycheck.explaining.units import find_class
from whycheck.report import drawing
from whycheck.report.document import capitalised
from whycheck.report.drawing import BLACK, BLUE, GREY, PALE, VERMILION, ZERO_LINE, Drawn, wrapped
from whycheck.shapley.pairs import pair_count

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PAIRS, _MOST_IN_MATRIX = 12, 12
_NO_PAIR = "No pair interacts, to the digits that are shown."


class Plot(NamedTuple):
    """What to draw, as `Explanation.plot` takes it."""

    kind: str | None = None
    attribute: Any = None
    color: Any = None
    ax: "Axes | None" = None


def explanation_figure(
    found: Explained, index: pd.Index, position: int | None, plot: Plot
) -> "Figure":
    """Draw the figure for the row at `position`, or else for all rows."""
    rows, ax = len(index) if position is None else 1, plot.ax
    kind, chosen, coloured = checked_request(found.table.names, rows, plot)
    if kind == "interactions" and found.pairs is None:
        raise InputError(
            "there are no interactions to plot. Pass `interactions=True` to `explain`."
        )
    if rows == 1:
        axes, note = _one_row(found, position or 0, kind, ax)
        title = headline(found, position or 0, index[position or 0])
        drawn = Drawn(axes, title, [note, provenance(found, AS_LINES)])
    elif kind == "interactions":
        drawn = _pair_matrix(found, ax)
    elif kind == "beeswarm":
        drawn = draw_beeswarm(_toward_one_class(found), ax)
    elif kind == "effect":
        found = _toward_one_class(found)
        dots = Dots.of(found, found.by_size[0] if chosen is None else chosen)
        colours = None if coloured is None else Dots.of(found, coloured)
        label = axis_label(found, found.targets)
        drawn = draw_effect(dots, label, partial(provenance, found), colours, ax)
    else:
        drawn = _mean_sizes(found, ax)
    return drawn.captioned() if ax is None else drawn.figure


def with_class_names(found: Explained, names: Mapping[Any, Any]) -> Explained:
    """Call some of the classes by other names."""
    if not isinstance(names, Mapping):
        raise InputError('`classes` gives each class its name, as in {0: "declined"}.')
    outputs, told = found.model_outputs, list(found.class_names)
    classes = list(outputs.classes)
    for old, new in names.items():
        position = find_class(outputs, old, "`classes`")
        classes[position] = told[position] = str(new)
    renamed = replace(outputs, classes=tuple(classes))
    return replace(found, model_outputs=renamed, class_names=tuple(told))


def checked_request(
    names: list[str], rows: int, plot: Plot
) -> tuple[str | None, int | None, int | None]:
    """Return the kind, and the positions of the attribute and the colour, if they suit the rows."""
    kind, kinds, named = plot.kind, get_args(PlotKind), (plot.attribute, plot.color)
    if kind is not None and kind not in kinds:
        raise InputError(f"there is no plot of the kind `{kind}`. {suggestion(str(kind), kinds)}")
    for name, role in zip(named, ("an attribute", "a `color`"), strict=True):
        if name is not None:
            if kind not in (None, "effect"):
                raise InputError(f"only the kind `effect` takes {role}, and `{kind}` does not.")
            if str(name) not in names:
                hint = suggestion(str(name), names)
                raise InputError(f"there is no attribute `{name}` to plot. {hint}")
            kind = "effect"
    if kind == "interactions" and len(names) == 1:
        raise InputError("the model has one attribute, so there is no pair to plot.")
    if kind == "waterfall" and rows > 1:
        raise InputError("a waterfall shows one row. Name it with `row`, or --rows.")
    if kind in ("beeswarm", "effect") and rows == 1:
        raise InputError(f"the kind `{kind}` compares many rows, and only one was chosen.")
    chosen, coloured = (None if name is None else names.index(str(name)) for name in named)
    return kind, chosen, coloured


def signs_agree(found: Explained) -> bool:
    """Whether the rows' values can share an axis: they can speak for one class, or have no sign."""
    return found.is_mirrored or not _mixes_signs(found)


def require_one_class(found: Explained, plot: str) -> None:
    """Refuse to put signed values toward different classes on one axis."""
    if _mixes_signs(found):
        classes = listed((found.model_outputs.classes[n] for n in pd.unique(found.targets)), 5)
        raise InputError(
            f"these rows' values speak for different classes ({classes}), and {plot} would mix "
            "their signs. Name one class for all, with `target` (--toward)."
        )


def _mixes_signs(found: Explained) -> bool:
    is_unsigned = not found.unit and found.values.min() >= 0
    return bool(np.ptp(found.targets)) and not is_unsigned


def add_needed_fonts(drawn: "Artist") -> None:
    """Give it other fonts than those of the user's style, but only if its text needs them."""
    from matplotlib.text import Text

    from whycheck.report.figures import add_fonts

    characters = {each for text in drawn.findobj(Text) for each in text.get_text()}
    if max(characters - set("…\N{MINUS SIGN}")) > "\xff":
        add_fonts(drawn)


def _toward_one_class(found: Explained) -> Explained:
    """Turns the values toward the second of two classes, where the rows speak for both."""
    if not found.is_mirrored or not np.ptp(found.targets):
        require_one_class(found, "this plot")
        return found
    values = found.values * np.where(found.targets == 1, 1.0, -1.0)[:, None]
    return replace(found, values=values, targets=np.ones_like(found.targets))


def _one_row(
    found: Explained, position: int, kind: str | None, ax: "Axes | None"
) -> tuple["Axes", str]:
    """Return the row's axes, and a note for its caption."""
    if kind == "interactions":
        return _pair_bars(found, position, ax)
    has_base = not np.isnan(found.base[position])
    if kind == "waterfall" and not has_base:
        raise InputError(
            f"`{found.method}` has no base value for a waterfall to start from. Use `bar`."
        )
    if kind == "waterfall" or (kind is None and has_base and not shortfall(found, position)):
        return _waterfall(found, position, ax), ""
    shares = largest(found, position, MOST_ATTRIBUTES)
    return draw_bars(shares, axis_label(found, found.targets[[position]]), ax), ""


def _waterfall(found: Explained, position: int, ax: "Axes | None") -> "Axes":
    shares, digits = largest(found, position, MOST_ATTRIBUTES), Digits.for_row(found, position)
    base, output = found.base[position], found.outputs[position]
    colours = _colours_by_sign(shares)
    if gap := shortfall(found, position):
        shares, colours = [*shares, Share("Not attributed", gap, 0)], [*colours, PALE]
    names, values, errors = zip(*shares, strict=True)
    stops, rows = base + np.cumsum([0, *values]), np.arange(1, len(shares) + 1)
    labels = ["Base value", *names, "Model's output"]
    _, axes = drawing.named_rows(labels, ROWS._replace(width=6.2), ax)
    axes.use_sticky_edges = False
    axes.barh(rows, values, 0.7, left=stops[:-1], color=colours)
    add_margins(axes, stops[1:], rows, errors)
    for row, stop in enumerate(stops):
        axes.plot([stop, stop], [row - 0.35, row + 1.35], color=GREY, linewidth=0.7, zorder=0.5)
    axes.plot([base, output], [0, len(shares) + 1], "o", color=BLACK, label="ends")
    steps = _written(shares, digits)
    numbers = drawing.write_beside(axes, [digits.plain(base), *steps, digits.plain(output)])
    for texts in (axes.get_yticklabels(), numbers.get_yticklabels()):
        for text in (texts[0], texts[-1]):
            text.set_fontweight("bold")
    if found.cut_offs:
        cut = found.cut_offs[found.targets[position]]
        axes.axvline(cut, color=BLACK, linestyle="--", linewidth=0.9, zorder=0.6, label="cut-off")
        above = axes.get_xaxis_transform()
        axes.text(cut, 1.01, f"cut-off {digits.plain(cut)}", transform=above, ha="center")
    drawing.number_axis(axes.xaxis, capitalised(measure_of(found, found.targets[[position]], "of")))
    return axes


def _pair_bars(found: Explained, position: int, ax: "Axes | None") -> tuple["Axes", str]:
    pairs, digits = strongest_pairs(found, position, _MOST_PAIRS), Digits.for_pairs(found, position)
    axes = draw_bars(pairs, f"Interaction{_in_measure(found, found.targets[[position]])}", ax)
    drawing.write_beside(axes, _written(pairs, digits))
    if not any(digits.shows(pair.value) or digits.shows(pair.error) for pair in pairs):
        # Or rounding errors would fill the axes.
        least = digits.least or np.abs(found.values[position]).max()
        axes.set_xlim(-least, least)
        return axes, _NO_PAIR
    count = pair_count(found.values.shape[1])
    return axes, f"The strongest {len(pairs)} of {count:,} pairs." if len(pairs) < count else ""


def _mean_sizes(found: Explained, ax: "Axes | None") -> Drawn:
    label = axis_label(found, None if found.is_mirrored else found.targets)
    axes = draw_importance(found.importance().set_axis(found.table.names), label, ax)
    title = f"Mean size of the attributions in {counted(len(found.rows), 'row')}{shown_of(found)}"
    lines = "Lines are 95% intervals of the mean over rows like these."
    return Drawn(axes, title, [lines, provenance(found, "whose margins the lines include")])


def draw_importance(importance: pd.DataFrame, label: str, ax: "Axes | None" = None) -> "Axes":
    """Draw the largest means, with their intervals. `label` names the attributions."""
    shown = importance.sort_values("mean", ascending=False, kind="stable")[:MOST_ATTRIBUTES]
    shares = [Share(str(name), mean, 0) for name, mean in shown["mean"].items()]
    axes = draw_bars(shares, f"Mean absolute {label[0].lower()}{label[1:]}", ax)
    axes.hlines(range(len(shown)), shown["low"], shown["high"], color=BLACK, linewidth=1)
    # The interval of a few rows must not dwarf the bars.
    axes.set_xlim(0, min(axes.get_xlim()[1], 2 * shown["mean"].max()) or None)
    return axes


def draw_bars(shares: Sequence[Share | Pair], label: str, ax: "Axes | None" = None) -> "Axes":
    names, values, errors = zip(*shares, strict=True)
    _, axes = drawing.named_rows(names, ROWS, ax)
    axes.barh(range(len(names)), values, color=_colours_by_sign(shares))
    add_margins(axes, values, range(len(names)), errors)
    axes.axvline(0, **ZERO_LINE)
    drawing.number_axis(axes.xaxis, label)
    return axes


def _colours_by_sign(shares: Sequence[Share | Pair]) -> list[str]:
    return [BLUE if share.value >= 0 else VERMILION for share in shares]


def _written(shares: Sequence[Share | Pair], digits: Digits) -> list[str]:
    return [f"{digits.signed(value)} {digits.margin(error)}".strip() for _, value, error in shares]


def _pair_matrix(found: Explained, ax: "Axes | None") -> Drawn:
    """Draw each pair's mean absolute interaction, for the attributes in the strongest pairs."""
    from matplotlib.colors import LinearSegmentedColormap

    assert found.pairs is not None
    names, sizes = found.table.names, squareform(np.abs(found.pairs).mean(axis=0))
    shown = np.argsort(-sizes.max(axis=1), kind="stable")[:_MOST_IN_MATRIX]
    below = np.tri(len(shown) - 1, dtype=bool)
    cells = np.ma.masked_array(sizes[np.ix_(shown[1:], shown[:-1])], ~below)
    # Beside the attributions, so that rounding errors are not blown up into a pattern.
    darkest = max(sizes.max(), 1e-3 * np.abs(found.values).mean(axis=0).max()) or 1
    digits = Digits.for_size(darkest)
    labels = [wrapped(names[n], 20, 2) for n in shown]
    figure, axes = drawing.new_axes(*_matrix_inches(labels, digits.plain(darkest)), ax)
    shades = LinearSegmentedColormap.from_list("sizes", [drawing.shade(0), drawing.shade(1)])
    edges = np.arange(len(shown)) - 0.5
    mesh = axes.pcolormesh(edges, edges, cells, cmap=shades, vmin=0, vmax=darkest, ec="white")
    for row, column in np.argwhere(below):
        text = digits.plain(cells[row, column])
        axes.text(column, row, text, ha="center", va="center", fontsize="small")
    axes.set_yticks(range(len(below)), labels[1:])
    axes.set_xticks(range(len(below)), labels[:-1], rotation=40, ha="right", rotation_mode="anchor")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    bar = axes.figure.colorbar(mesh, ax=axes, aspect=30, pad=0.02)
    bar.ax.spines[:].set_color(GREY)
    measure = _in_measure(found, None if found.is_mirrored else found.targets)
    drawing.number_axis(
        bar.ax.yaxis, f"Mean absolute interaction{measure}", width=int(7 * figure.get_figheight())
    )
    note = ""
    if not digits.shows(sizes.max()):
        note = _NO_PAIR
    elif len(shown) < len(names):
        note = f"Of {len(names):,} attributes, the {len(shown)} in the strongest pairs are shown."
    title = f"Mean size of the interactions in {counted(len(found.rows), 'row')}"
    margins = ""
    if found.pair_errors is not None:
        # A size's mean is off by no more than the mean error is.
        errors = squareform(found.pair_errors.mean(axis=0))[np.ix_(shown, shown)]
        margins = f"{mean_margin(errors)}; a smaller size may be only noise"
    return Drawn(axes, title, [note, provenance(found, margins)])


def _matrix_inches(labels: list[str], widest_number: str) -> tuple[float, float]:
    name = drawing.widest_line(labels)
    cells, cell = len(labels) - 1, max(0.5, 0.16 + 0.075 * len(widest_number))
    return 1.6 + name + max(cells * cell, 3.5), 1.3 + 0.65 * name + max(cells * 0.4, 2.4)


def _in_measure(found: Explained, targets: Indices | None) -> str:
    return f" in the {measure_of(found, targets, 'of')}" if found.measure else ""
