"""Draws an explanation: a row as a waterfall or bars; many as bars, dots or a matrix of pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import InputError, counted, listed, shortened, suggestion
from whycheck.explaining.attributions.settings import PlotKind
from whycheck.explaining.attributions.values import Explained
from whycheck.explaining.attributions.wording import (
    MARGIN,
    Digits,
    Pair,
    Share,
    headline,
    largest,
    measure_of,
    provenance,
    shortfall,
    strongest_pairs,
)
from whycheck.report import drawing
from whycheck.report.drawing import BLACK, BLUE, GREY, PALE, VERMILION, wrapped
from whycheck.shapley.pairs import pair_count
from whycheck.tables.table import MISSING, Attribute, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ATTRIBUTES, _MOST_LEVELS, _MOST_PAIRS, _MOST_IN_MATRIX = 20, 25, 12, 12
_MOST_IN_SWARM, _MOST_IN_SCATTER = 1_500, 5_000
_MOST_VECTOR_DOTS = 1_000
"""More dots than this go into an SVG or PDF file as one image, which keeps it small."""
_MOST_ERROR_BARS = 200
_SWARM_BINS = 120
_AS_LINES, _AS_MEAN_LINES = "with 95% margins as lines", "with their mean 95% margins as lines"
_NO_PAIR = "No pair interacts, to the digits that are shown."
_ZERO_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "zorder": 0.5}
_ROWS = drawing.RowSpace(5, spare=1.9, name_width=36, least_pitch=0.28, widens=True)


def explanation_figure(
    found: Explained, index: pd.Index, position: int | None, kind: str | None, attribute: Any
) -> "Figure":
    """Draw the figure of this kind for the row at `position`, or else for all rows."""
    rows = len(index) if position is None else 1
    kind, chosen = checked_request(found.table.names, rows, kind, attribute)
    if kind == "interactions" and found.pairs is None:
        raise InputError(
            "there are no interactions to plot. Pass `interactions=True` to `explain`."
        )
    if rows == 1:
        figure, note = _one_row(found, position or 0, kind)
        title = headline(found, position or 0, index[position or 0])
        drawing.add_captions(figure, title, note, provenance(found, _AS_LINES))
        return figure
    if kind == "interactions":
        return _pair_matrix(found)
    if kind == "beeswarm":
        return _beeswarm(_toward_one_class(found))
    if kind == "effect":
        return _effect(_toward_one_class(found), _by_size(found)[0] if chosen is None else chosen)
    return _mean_sizes(found)


def checked_request(
    names: list[str], rows: int, kind: str | None, attribute: Any
) -> tuple[str | None, int | None]:
    """The kind that is asked for and the attribute's position, if they suit that many rows."""
    kinds = get_args(PlotKind)
    if kind is not None and kind not in kinds:
        raise InputError(f"there is no plot of the kind `{kind}`. {suggestion(str(kind), kinds)}")
    if attribute is not None:
        if kind not in (None, "effect"):
            raise InputError(f"only the kind `effect` takes an attribute, and `{kind}` does not.")
        if str(attribute) not in names:
            hint = suggestion(str(attribute), names)
            raise InputError(f"there is no attribute `{attribute}` to plot. {hint}")
        kind = "effect"
    if kind == "interactions" and len(names) == 1:
        raise InputError("the model has one attribute, so there is no pair to plot.")
    if kind == "waterfall" and rows > 1:
        raise InputError("a waterfall shows one row. Name it with `row`, or --rows.")
    if kind in ("beeswarm", "effect") and rows == 1:
        raise InputError(f"the kind `{kind}` compares many rows, and only one was chosen.")
    return kind, None if attribute is None else names.index(str(attribute))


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


def with_fonts(figure: "Figure") -> "Figure":
    """The figure, with other fonts than those of the user's style only if its text needs them."""
    from matplotlib.text import Text

    from whycheck.report.figures import add_fonts

    characters = {each for text in figure.findobj(Text) for each in text.get_text()}
    if max(characters - set("…\N{MINUS SIGN}")) > "\xff":
        add_fonts(figure)
    return figure


def _toward_one_class(found: Explained) -> Explained:
    """Turns the values toward the second of two classes, where the rows speak for both."""
    if not found.is_mirrored or not np.ptp(found.targets):
        require_one_class(found, "this plot")
        return found
    values = found.values * np.where(found.targets == 1, 1.0, -1.0)[:, None]
    return replace(found, values=values, targets=np.ones_like(found.targets))


def _one_row(found: Explained, position: int, kind: str | None) -> tuple["Figure", str]:
    """Return the row's figure, and a note for its caption."""
    if kind == "interactions":
        return _pair_bars(found, position)
    has_base = not np.isnan(found.base[position])
    if kind == "waterfall" and not has_base:
        raise InputError(
            f"`{found.method}` has no base value for a waterfall to start from. Use `bar`."
        )
    if kind == "waterfall" or (kind is None and has_base and not shortfall(found, position)):
        return _waterfall(found, position), ""
    shares = largest(found, position, _MOST_ATTRIBUTES)
    return _bars(shares, _attribution(found, found.targets[[position]]))[0], ""


def _waterfall(found: Explained, position: int) -> "Figure":
    shares, digits = largest(found, position, _MOST_ATTRIBUTES), Digits.for_row(found, position)
    base, output = found.base[position], found.outputs[position]
    colours = _colours_by_sign(shares)
    if gap := shortfall(found, position):
        shares, colours = [*shares, Share("Not attributed", gap, 0)], [*colours, PALE]
    names, values, errors = zip(*shares, strict=True)
    stops, rows = base + np.cumsum([0, *values]), np.arange(1, len(shares) + 1)
    figure, axes = drawing.named_rows(
        ["Base value", *names, "Model's output"], _ROWS._replace(width=6.2)
    )
    axes.use_sticky_edges = False
    axes.barh(rows, values, 0.7, left=stops[:-1], color=colours)
    _add_margins(axes, stops[1:], rows, errors)
    for row, stop in enumerate(stops):
        axes.plot([stop, stop], [row - 0.35, row + 1.35], color=GREY, linewidth=0.7, zorder=0.5)
    axes.plot([base, output], [0, len(shares) + 1], "o", color=BLACK, label="ends")
    steps = _written(shares, digits)
    numbers = drawing.write_beside(axes, [digits.plain(base), *steps, digits.plain(output)])
    for texts in (axes.get_yticklabels(), numbers.get_yticklabels()):
        for text in (texts[0], texts[-1]):
            text.set_fontweight("bold")
    measure = measure_of(found, found.targets[[position]], "of")
    drawing.number_axis(axes.xaxis, measure[0].upper() + measure[1:])
    return figure


def _pair_bars(found: Explained, position: int) -> tuple["Figure", str]:
    pairs, digits = strongest_pairs(found, position, _MOST_PAIRS), Digits.for_pairs(found, position)
    figure, axes = _bars(pairs, f"Interaction{_in_measure(found, found.targets[[position]])}")
    drawing.write_beside(axes, _written(pairs, digits))
    if not any(digits.shows(pair.value) or digits.shows(pair.error) for pair in pairs):
        # Or rounding errors would fill the axes.
        least = digits.least or np.abs(found.values[position]).max()
        axes.set_xlim(-least, least)
        return figure, _NO_PAIR
    count = pair_count(found.values.shape[1])
    return figure, f"The strongest {len(pairs)} of {count:,} pairs." if len(pairs) < count else ""


def _mean_sizes(found: Explained) -> "Figure":
    shown, names = _by_size(found)[:_MOST_ATTRIBUTES], found.table.names
    # The mean error bounds that of the mean, even where rows share their draws.
    sizes, errors = np.abs(found.values).mean(axis=0), _errors(found).mean(axis=0)
    label = _attribution(found, None if found.is_mirrored else found.targets)
    shares = [Share(names[n], sizes[n], errors[n]) for n in shown]
    figure, axes = _bars(shares, f"Mean absolute {label[0].lower()}{label[1:]}")
    axes.set_xlim(left=0)
    title = f"Mean size of the attributions in {counted(len(found.rows), 'row')}"
    drawing.add_captions(figure, title + _cut(found, shown), provenance(found, _AS_MEAN_LINES))
    return figure


def _bars(shares: Sequence[Share | Pair], label: str) -> tuple["Figure", "Axes"]:
    names, values, errors = zip(*shares, strict=True)
    figure, axes = drawing.named_rows(names, _ROWS)
    axes.barh(range(len(names)), values, color=_colours_by_sign(shares))
    _add_margins(axes, values, range(len(names)), errors)
    axes.axvline(0, **_ZERO_LINE)
    drawing.number_axis(axes.xaxis, label)
    return figure, axes


def _colours_by_sign(shares: Sequence[Share | Pair]) -> list[str]:
    return [BLUE if share.value >= 0 else VERMILION for share in shares]


def _written(shares: Sequence[Share | Pair], digits: Digits) -> list[str]:
    return [f"{digits.signed(value)} {digits.margin(error)}".strip() for _, value, error in shares]


def _add_margins(axes: "Axes", ends: ArrayLike, rows: ArrayLike, errors: ArrayLike) -> None:
    if np.any(errors):
        axes.errorbar(ends, rows, xerr=MARGIN * np.array(errors), fmt="none", color=BLACK, lw=1)


def _pair_matrix(found: Explained) -> "Figure":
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
    figure, axes = drawing.new_axes(*_matrix_inches(labels, digits.plain(darkest)))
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
    bar = figure.colorbar(mesh, ax=axes, aspect=30, pad=0.02)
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
        margins = f"{_mean_margin(errors)}; a smaller size may be only noise"
    drawing.add_captions(figure, title, note, provenance(found, margins))
    return figure


def _matrix_inches(labels: list[str], widest_number: str) -> tuple[float, float]:
    name = drawing.widest_line(labels)
    cells, cell = len(labels) - 1, max(0.5, 0.16 + 0.075 * len(widest_number))
    return 1.6 + name + max(cells * cell, 3.5), 1.3 + 0.65 * name + max(cells * 0.4, 2.4)


def _beeswarm(found: Explained) -> "Figure":
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    shown, attributes = _by_size(found)[:_MOST_ATTRIBUTES], found.table.attributes
    extremes = [
        ""
        if _is_number(attributes[n])
        else _extreme_levels(attributes[n], found.rows[:, n], found.values[:, n])
        for n in shown
    ]
    names = [attributes[n].name for n in shown]
    space = _ROWS._replace(width=7 if any(extremes) else 5.5, least_pitch=0.42)
    figure, axes = drawing.named_rows(names, space)
    # Without the palest yellow, which white paper swallows.
    shades = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))
    span = np.ptp([found.values.min(), found.values.max()])
    is_raster, has_gaps = len(shown) * len(found.rows) > _MOST_VECTOR_DOTS, False
    for row, n in enumerate(shown):
        drawn = _some(found.values[:, n], _MOST_IN_SWARM)
        values, codes = found.values[drawn, n], found.rows[drawn, n]
        heights = row + _swarm(values, span)
        if not _is_number(attributes[n]):
            _dots(axes, values, heights, is_raster, color=GREY)
            continue
        numbers = attributes[n].numbers()[codes, 0]
        known = ~np.isnan(numbers)
        # By rank, since a long tail would leave one colour for nearly all.
        distinct, ranks = np.unique(numbers[known], return_inverse=True)
        places = ranks / (len(distinct) - 1) if len(distinct) > 1 else ranks + 0.5
        _dots(axes, values[known], heights[known], is_raster, c=places, cmap=shades, vmin=0, vmax=1)
        if not known.all():
            has_gaps = True
            _dots(axes, values[~known], heights[~known], is_raster, color=VERMILION, marker="X")
    axes.axvline(0, **_ZERO_LINE)
    notes = [_drawn_note(len(found.rows), _MOST_IN_SWARM, "attribute")]
    if any(extremes):
        drawing.write_beside(axes, extremes).tick_params(labelsize="x-small", labelcolor=GREY)
        notes.append("Categories are grey, and their outermost levels, by mean, are named.")
    if has_gaps:
        notes.append("Orange crosses are missing numbers.")
    if not all(extremes):
        scale = ScalarMappable(Normalize(0, 1), shades)
        bar = figure.colorbar(scale, ax=axes, location="top", shrink=0.35, aspect=25, pad=0.01)
        bar.set_ticks([0, 1], labels=["low number", "high number"], fontsize="small")
        bar.ax.tick_params(length=0)
    drawing.number_axis(axes.xaxis, _attribution(found, found.targets))
    title = f"Attributions in {counted(len(found.rows), 'row')}{_cut(found, shown)}"
    margins = _mean_margin(_errors(found).mean(axis=0)[shown])
    drawing.add_captions(figure, title, *notes, provenance(found, margins))
    return figure


def _extreme_levels(attribute: Attribute, codes: Codes, values: Floats) -> str:
    """Names the levels with the lowest and the highest mean attribution."""
    means = pd.Series(values).groupby(codes).mean()
    low, high = _level_names(attribute, np.array([means.idxmin(), means.idxmax()]))
    if len(means) == 1:
        return wrapped(f"always {low}", 30, 2)
    if means.min() == means.max():
        return "all levels alike"
    return f"leftmost: {_one_line(low, 24)}\nrightmost: {_one_line(high, 24)}"


def _effect(found: Explained, position: int) -> "Figure":
    attribute = found.table.attributes[position]
    draw = _effect_by_value if _is_number(attribute) else _effect_by_level
    figure, notes = draw(found, position)
    title = f"Effect of {shortened(attribute.name)} in {counted(len(found.rows), 'row')}"
    drawing.add_captions(figure, title, *notes)
    return figure


def _effect_by_level(found: Explained, position: int) -> tuple["Figure", list[str]]:
    values, errors = found.values[:, position], _errors(found)[:, position]
    names, lines = _lines(found.table.attributes[position], found.rows[:, position], values)
    counts = np.bincount(lines)
    means, mean_errors = (np.bincount(lines, each) / counts for each in (values, errors))
    figure, axes = drawing.named_rows(names, _ROWS._replace(width=6.6))
    _add_margins(axes, means, range(len(names)), mean_errors)
    most, span = _MOST_IN_SWARM // 2, np.ptp([values.min(), values.max(), 0])
    for row in range(len(names)):
        own = values[lines == row]
        own = own[_some(own, most)]
        _dots(axes, own, row + _swarm(own, span), len(values) > _MOST_VECTOR_DOTS, color=BLUE)
    axes.plot(means, range(len(names)), "D", color=BLACK, mfc="white", markersize=5, label="means")
    axes.axvline(0, **_ZERO_LINE)
    digits = Digits.for_size(np.abs(means).max())
    summaries = zip(means, counts, strict=True)
    drawing.write_beside(
        axes, [f"{digits.signed(mean)} ({counted(count, 'row')})" for mean, count in summaries]
    )
    drawing.number_axis(axes.xaxis, _attribution(found, found.targets))
    return figure, [
        _drawn_note(counts.max(), most, "level"),
        "A diamond marks each level's mean, which is given beside it.",
        provenance(found, _AS_MEAN_LINES),
    ]


def _lines(attribute: Attribute, codes: Codes, values: Floats) -> tuple[list[str], Indices]:
    """The names of the lines that an attribute's levels get, and the line of each row.

    Levels go in their own order, or else by mean value. Of too many, neighbours share a line if
    they are ordered, and the rarest otherwise. Missing values come last.
    """
    levels, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
    is_missing = attribute.levels.isna().all(axis=1).to_numpy()[levels]
    known, is_lone = np.flatnonzero(~is_missing), len(attribute.columns) == 1
    is_ordered = is_lone and (attribute.ordered or attribute.levels.dtypes.iloc[0].kind in "mM")

    def name(place: int) -> str:
        return _level_names(attribute, levels[[place]])[0]

    lines: list[tuple[str, Indices]] = []
    if is_ordered and len(known) > _MOST_LEVELS:
        for run in np.array_split(known, _MOST_LEVELS):
            lines.append((" to ".join(dict.fromkeys(map(name, run[[0, -1]]))), run))
    else:
        by_count = known[np.argsort(-counts[known], kind="stable")]
        common = np.sort(by_count if len(known) <= _MOST_LEVELS else by_count[: _MOST_LEVELS - 1])
        if not (is_ordered or (is_lone and attribute.holds_numbers)):
            means = np.bincount(places, values) / counts
            common = common[np.argsort(-means[common], kind="stable")]
        lines += [(name(place), np.array([place])) for place in common]
        if len(rare := by_count[len(common) :]):
            lines.append((f"{len(rare):,} rarer levels", rare))
    if is_missing.any():
        lines.append((MISSING, np.flatnonzero(is_missing)))
    line_of = np.empty(len(levels), dtype=np.int64)
    for line, (_, members) in enumerate(lines):
        line_of[members] = line
    return [text for text, _ in lines], line_of[places]


def _effect_by_value(found: Explained, position: int) -> tuple["Figure", list[str]]:
    attribute, codes = found.table.attributes[position], found.rows[:, position]
    numbers, values = attribute.numbers()[codes, 0], found.values[:, position]
    on_axis, is_raster = np.isfinite(numbers), len(values) > _MOST_VECTOR_DOTS
    errors, has_bars = _errors(found)[:, position], len(values) <= _MOST_ERROR_BARS
    figure, axes = drawing.new_axes(6.5, 4.6)

    def scatter(onto: "Axes", across: Floats, rows: Indices, colour: str) -> None:
        _dots(onto, across, values[rows], is_raster, color=colour)
        if has_bars and errors.any():
            margins = MARGIN * errors[rows]
            onto.errorbar(across, values[rows], margins, fmt="none", color=PALE, lw=0.8, zorder=1)

    rows = np.flatnonzero(on_axis)
    rows = rows[_some(np.column_stack([values[rows], numbers[rows]]), _MOST_IN_SCATTER)]
    scatter(axes, numbers[rows], rows, BLUE)
    # Missing and infinite numbers have no place on the axis, so each gets a strip beside it.
    if len(apart := np.unique(codes[~on_axis])):
        strips = axes.inset_axes((1.04, 0, 0.13 * len(apart), 1), sharey=axes)
        for strip, code in enumerate(apart):
            rows = np.flatnonzero(codes == code)
            rows = rows[_some(values[rows], _MOST_IN_SCATTER)]
            scatter(strips, strip + _swarm(values[rows], np.ptp(values)), rows, VERMILION)
        strips.set_xticks(range(len(apart)), _level_names(attribute, apart))
        strips.set_xlim(-0.5, len(apart) - 0.5)
        strips.spines[["top", "right", "left"]].set_visible(False)
        strips.tick_params(axis="y", left=False, labelleft=False)
        strips.axhline(0, **_ZERO_LINE)
    axes.axhline(0, **_ZERO_LINE)
    drawing.number_axis(axes.xaxis, attribute.name)
    drawing.number_axis(axes.yaxis, _attribution(found, found.targets), width=46)
    margins = _AS_LINES if has_bars else _mean_margin(errors.mean(keepdims=True))
    return figure, [_drawn_note(on_axis.sum(), _MOST_IN_SCATTER), provenance(found, margins)]


def _by_size(found: Explained) -> Indices:
    """The attributes by the mean size of their values, largest first."""
    return np.argsort(-np.abs(found.values).mean(axis=0), kind="stable")


def _errors(found: Explained) -> Floats:
    return np.zeros_like(found.values) if found.errors is None else found.errors


def _is_number(attribute: Attribute) -> bool:
    return attribute.numeric and len(attribute.columns) == 1


def _level_names(attribute: Attribute, codes: Any) -> list[str]:
    rows = np.asarray(codes, dtype=np.int32)[:, None]
    return list(Table((attribute,), rows).to_names(rows)[:, 0])


def _some(values: Floats, most: int) -> Indices:
    """The positions of all rows, or of a sample and each column's extremes, in random order."""
    drawn = np.random.default_rng(0).choice(len(values), min(most, len(values)), replace=False)
    if len(values) <= most:
        return drawn
    return pd.unique(np.hstack([drawn, values.argmin(axis=0), values.argmax(axis=0)]))


def _swarm(values: Floats, span: float) -> Floats:
    """Offsets that stack dots with nearly equal values, outward from the middle of their line."""
    bins = np.round((values - values.min()) / (span or 1) * _SWARM_BINS)
    turns = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    offsets = (turns + 1) // 2 * np.where(turns % 2, 1, -1)
    return np.asarray(offsets * 0.38 / max(offsets.max(), 4))


def _attribution(found: Explained, targets: Indices | None) -> str:
    if found.measure:
        return f"Contribution to the {measure_of(found, targets, 'of')}"
    return f"Attribution {measure_of(found, targets, 'toward')}".strip()


def _in_measure(found: Explained, targets: Indices | None) -> str:
    return f" in the {measure_of(found, targets, 'of')}" if found.measure else ""


def _cut(found: Explained, shown: Indices) -> str:
    count = found.values.shape[1]
    return f": the largest {len(shown)} of {count:,} attributes" if len(shown) < count else ""


def _drawn_note(rows: int, most: int, line: str = "") -> str:
    if rows <= most:
        return "Each dot is a row."
    each = f" for each {line}" if line else ""
    return f"Each dot is a row: up to {most:,} at random{each}, and the extremes."


def _mean_margin(errors: Floats) -> str:
    """Put mean errors in words, for marks that are too many to have a line each."""
    margin = Digits.for_size(10 * MARGIN * errors.max()).margin(errors.max()) or "0"
    return f"with a mean 95% margin of {'up to ' if errors.size > 1 else ''}{margin}"


def _one_line(text: str, width: int) -> str:
    lines = wrapped(text, width, 99).split("\n")
    return lines[0] if len(lines) == 1 else f"{lines[0]}…"


def _dots(axes: "Axes", x: Floats, y: Floats, is_raster: bool, **look: Any) -> None:
    axes.scatter(x, y, s=12, alpha=0.65, linewidths=0, rasterized=is_raster, **look)
