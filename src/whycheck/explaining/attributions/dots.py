"""Draws the figures with a dot for each row: a beeswarm, and one attribute's effect."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import counted, shortened
from whycheck.explaining.attributions.values import MARGIN, Explained
from whycheck.explaining.attributions.wording import Digits, axis_label, provenance
from whycheck.report import drawing
from whycheck.report.drawing import BLACK, BLUE, GREY, PALE, VERMILION, ZERO_LINE, Drawn, wrapped
from whycheck.tables.scales import holds_plain_numbers, scale_of
from whycheck.tables.table import MISSING, Attribute

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ATTRIBUTES, _MOST_LEVELS = 20, 25
_MOST_IN_SWARM, _MOST_IN_SCATTER = 1_500, 5_000
_MOST_VECTOR_DOTS = 1_000
"""More dots than this go into an SVG or PDF file as one image, which keeps it small."""
_MOST_ERROR_BARS = 200
_SWARM_BINS = 120
_COLOURS = BLUE, VERMILION, drawing.GREEN, drawing.ORANGE, drawing.PURPLE, drawing.SKY
AS_LINES, _AS_MEAN_LINES = "with 95% margins as lines", "with their mean 95% margins as lines"
ROWS = drawing.RowSpace(5, spare=1.9, name_width=36, least_pitch=0.28, widens=True)


class Dots(NamedTuple):
    """One attribute's level and attribution in each of some rows."""

    attribute: Attribute
    codes: Codes
    values: Floats
    errors: Floats

    @classmethod
    def of(cls, found: Explained, position: int) -> "Dots":
        attribute, codes = found.table.attributes[position], found.rows[:, position]
        return cls(attribute, codes, found.values[:, position], found.known_errors[:, position])


Painter = Callable[[Indices, str], dict[str, Any]]
"""Gives the look of some rows' dots, which have that colour unless they are coloured by level."""


def draw_beeswarm(found: Explained, ax: "Axes | None") -> Drawn:
    shown, attributes = found.by_size[:MOST_ATTRIBUTES], found.table.attributes
    extremes = [
        ""
        if _is_number(attributes[n])
        else _extreme_levels(attributes[n], found.rows[:, n], found.values[:, n])
        for n in shown
    ]
    space = ROWS._replace(width=7 if any(extremes) else 5.5, least_pitch=0.42)
    _, axes = drawing.named_rows([attributes[n].name for n in shown], space, ax)
    span = np.ptp([found.values.min(), found.values.max()])
    is_raster, has_gaps = len(shown) * len(found.rows) > _MOST_VECTOR_DOTS, False
    for row, n in enumerate(shown):
        drawn = _some(found.values[:, n], _MOST_IN_SWARM)
        values, codes = found.values[drawn, n], found.rows[drawn, n]
        heights = row + _swarm(values, span)
        if not _is_number(attributes[n]):
            _dots(axes, values, heights, is_raster, color=GREY)
            continue
        places, _ = _ranks(attributes[n].numbers()[codes, 0])
        known = ~np.isnan(places)
        shades = {"c": places[known], "cmap": _shades(), "vmin": 0, "vmax": 1}
        _dots(axes, values[known], heights[known], is_raster, **shades)
        if not known.all():
            has_gaps = True
            _dots(axes, values[~known], heights[~known], is_raster, color=VERMILION, marker="X")
    axes.axvline(0, **ZERO_LINE)
    notes = [_drawn_note(len(found.rows), _MOST_IN_SWARM, "attribute")]
    if any(extremes):
        drawing.write_beside(axes, extremes).tick_params(labelsize="x-small", labelcolor=GREY)
        notes.append("Categories are grey, and their outermost levels, by mean, are named.")
    if has_gaps:
        notes.append("Orange crosses are missing numbers.")
    if not all(extremes):
        _add_colour_bar(axes, {0: "low number", 1: "high number"})
    drawing.number_axis(axes.xaxis, axis_label(found, found.targets))
    title = f"Attributions in {counted(len(found.rows), 'row')}{shown_of(found)}"
    margins = mean_margin(found.known_errors.mean(axis=0)[shown])
    return Drawn(axes, title, [*notes, provenance(found, margins)])


def shown_of(found: Explained) -> str:
    count = len(found.by_size)
    return f": the largest {MOST_ATTRIBUTES} of {count:,} attributes" * (count > MOST_ATTRIBUTES)


def _extreme_levels(attribute: Attribute, codes: Codes, values: Floats) -> str:
    """Names the levels with the lowest and the highest mean attribution."""
    means = pd.Series(values).groupby(codes).mean()
    low, high = _level_names(attribute, np.array([means.idxmin(), means.idxmax()]))
    if len(means) == 1:
        return wrapped(f"always {low}", 30, 2)
    if means.min() == means.max():
        return "all levels alike"
    return f"leftmost: {_one_line(low, 24)}\nrightmost: {_one_line(high, 24)}"


def draw_effect(
    dots: Dots,
    label: str,
    source: Callable[[str], str],
    colours: Dots | None = None,
    ax: "Axes | None" = None,
) -> Drawn:
    """Draw the attributions against the levels. `source` words the method and its margins."""
    draw = _effect_by_value if _is_number(dots.attribute) else _effect_by_level
    paint, add_key = _painter(colours)
    axes, notes, margins = draw(dots, label, paint, ax)
    add_key(axes)
    title = f"Effect of {shortened(dots.attribute.name)} in {counted(len(dots.values), 'row')}"
    return Drawn(axes, title, [*notes, source(margins)])


def _effect_by_level(
    dots: Dots, label: str, paint: Painter, ax: "Axes | None"
) -> tuple["Axes", list[str], str]:
    attribute, codes, values, errors = dots
    names, lines = _lines(attribute, codes, values)
    counts = np.bincount(lines)
    means, mean_errors = (np.bincount(lines, each) / counts for each in (values, errors))
    _, axes = drawing.named_rows(names, ROWS._replace(width=6.6), ax)
    add_margins(axes, means, range(len(names)), mean_errors)
    most, span = _MOST_IN_SWARM // 2, np.ptp([values.min(), values.max(), 0])
    for line in range(len(names)):
        rows = np.flatnonzero(lines == line)
        rows = rows[_some(values[rows], most)]
        heights = line + _swarm(values[rows], span)
        _dots(axes, values[rows], heights, len(values) > _MOST_VECTOR_DOTS, **paint(rows, BLUE))
    axes.plot(means, range(len(names)), "D", color=BLACK, mfc="white", markersize=5, label="means")
    axes.axvline(0, **ZERO_LINE)
    digits = Digits.for_size(np.abs(means).max())
    summaries = zip(means, counts, strict=True)
    drawing.write_beside(
        axes, [f"{digits.signed(mean)} ({counted(count, 'row')})" for mean, count in summaries]
    )
    drawing.number_axis(axes.xaxis, label)
    diamond = "A diamond marks each level's mean, which is given beside it."
    return axes, [_drawn_note(counts.max(), most, "level"), diamond], _AS_MEAN_LINES


def _lines(attribute: Attribute, codes: Codes, values: Floats) -> tuple[list[str], Indices]:
    """The names of the lines that an attribute's levels get, and the line of each row.

    Levels go in their own order, or else by mean value. Of too many, neighbours share a line if
    they are ordered, and the rarest otherwise. Missing values come last.
    """
    levels, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
    is_missing = attribute.levels.isna().all(axis=1).to_numpy()[levels]
    known, is_lone = np.flatnonzero(~is_missing), len(attribute.columns) == 1
    if (scale := scale_of(attribute)) is not None:
        known = known[np.argsort(scale[levels[known]], kind="stable")]
    is_ordered = is_lone and (attribute.ordered or attribute.levels.dtypes.iloc[0].kind in "mM")

    def name(place: int) -> str:
        return _level_names(attribute, levels[[place]])[0]

    lines: list[tuple[str, Indices]] = []
    if is_ordered and len(known) > _MOST_LEVELS:
        for run in np.array_split(known, _MOST_LEVELS):
            lines.append((" to ".join(dict.fromkeys(map(name, run[[0, -1]]))), run))
    else:
        by_count = known[np.argsort(-counts[known], kind="stable")]
        common = known[np.isin(known, by_count[: _MOST_LEVELS - (len(known) > _MOST_LEVELS)])]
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


def _effect_by_value(
    dots: Dots, label: str, paint: Painter, ax: "Axes | None"
) -> tuple["Axes", list[str], str]:
    attribute, codes, values, errors = dots
    numbers, has_bars = attribute.numbers()[codes, 0], len(values) <= _MOST_ERROR_BARS
    on_axis, is_raster = np.isfinite(numbers), len(values) > _MOST_VECTOR_DOTS
    _, axes = drawing.new_axes(6.5, 4.6, ax)

    def scatter(onto: "Axes", across: Floats, rows: Indices, colour: str) -> None:
        _dots(onto, across, values[rows], is_raster, **paint(rows, colour))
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
        strips.axhline(0, **ZERO_LINE)
    axes.axhline(0, **ZERO_LINE)
    drawing.number_axis(axes.xaxis, attribute.name)
    drawing.number_axis(axes.yaxis, label, width=46)
    drawing.spread_if_skewed(axes, numbers[on_axis])
    margins = AS_LINES if has_bars else mean_margin(errors.mean(keepdims=True))
    return axes, [_drawn_note(on_axis.sum(), _MOST_IN_SCATTER)], margins


def _painter(colours: Dots | None) -> tuple[Painter, Callable[["Axes"], object]]:
    """Colour rows by this attribute, if any. Also return what adds the key to the axes."""
    from matplotlib.colors import to_rgba_array
    from matplotlib.lines import Line2D

    if colours is None:
        return lambda _, colour: {"color": colour}, id
    attribute, codes, title = colours.attribute, colours.codes, wrapped(colours.attribute.name, 30)
    if holds_plain_numbers(attribute) and len(attribute.levels) > len(_COLOURS):
        places, distinct = _ranks(attribute.numbers()[codes, 0])
        by_row = _shades().with_extremes(bad=PALE)(places)
        marked = np.unique(np.linspace(0, len(distinct) - 1, 3 * bool(len(distinct))).astype(int))
        ticks = {
            n / (len(distinct) - 1) if distinct[1:].size else 0.5: drawing.in_full(
                float(distinct[n])
            )
            for n in marked
        }
        title += " (grey if missing)" * bool(np.isnan(places).any())
        return lambda rows, _: {"c": by_row[rows]}, lambda axes: _add_colour_bar(axes, ticks, title)
    common = pd.Series(codes).value_counts().index.to_numpy()
    named = np.sort(common[: len(_COLOURS)])
    palette = to_rgba_array([*_COLOURS[: len(named)], PALE])
    by_row = palette[pd.Index(named).get_indexer(pd.Index(codes))]
    names = [wrapped(name, 18, 2) for name in _level_names(attribute, named)]
    names += ["rarer levels"] * (len(common) > len(named))
    marks = [Line2D([], [], linestyle="", marker="o", color=each) for each in palette[: len(names)]]

    def add_key(axes: "Axes") -> None:
        place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4}
        axes.legend(marks, names, title=title, frameon=False, fontsize="small", **place)

    return lambda rows, _: {"c": by_row[rows]}, add_key


def _ranks(numbers: Floats) -> tuple[Floats, Floats]:
    """Place numbers from 0 to 1 by rank, since a long tail would leave one colour for nearly all.

    Also return the distinct ones.
    """
    distinct = np.unique(numbers[~np.isnan(numbers)])
    places = distinct.searchsorted(numbers) / (len(distinct) - 1) if len(distinct) > 1 else 0.5
    return np.where(np.isnan(numbers), np.nan, places), distinct


def _shades() -> Any:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    # Without the palest yellow, which white paper swallows.
    return ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))


def _add_colour_bar(axes: "Axes", ticks: dict[float, str], title: str = "") -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    scale = ScalarMappable(Normalize(0, 1), _shades())
    bar = axes.figure.colorbar(scale, ax=axes, location="top", shrink=0.35, aspect=25, pad=0.01)
    bar.set_ticks(list(ticks), labels=list(ticks.values()), fontsize="small")
    bar.set_label(title, fontsize="small")
    bar.ax.tick_params(length=0)


def add_margins(axes: "Axes", ends: ArrayLike, rows: ArrayLike, errors: ArrayLike) -> None:
    if np.any(errors):
        axes.errorbar(ends, rows, xerr=MARGIN * np.array(errors), fmt="none", color=BLACK, lw=1)


def mean_margin(errors: Floats) -> str:
    """Put mean errors in words, for marks that are too many to have a line each."""
    margin = Digits.for_size(10 * MARGIN * errors.max()).margin(errors.max()) or "0"
    return f"with a mean 95% margin of {'up to ' if errors.size > 1 else ''}{margin}"


def _is_number(attribute: Attribute) -> bool:
    return attribute.numeric and len(attribute.columns) == 1


def _level_names(attribute: Attribute, codes: Any) -> list[str]:
    return list(attribute.names_of(np.asarray(codes, dtype=np.int32)))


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


def _drawn_note(rows: int, most: int, line: str = "") -> str:
    if rows <= most:
        return "Each dot is a row."
    each = f" for each {line}" if line else ""
    return f"Each dot is a row: up to {most:,} at random{each}, and the extremes."


def _one_line(text: str, width: int) -> str:
    lines = wrapped(text, width, 99).split("\n")
    return lines[0] if len(lines) == 1 else f"{lines[0]}…"


def _dots(axes: "Axes", x: Floats, y: Floats, is_raster: bool, **look: Any) -> None:
    axes.scatter(x, y, s=12, alpha=0.65, linewidths=0, rasterized=is_raster, **look)
