"""The kinds of chart that the studies' reports share. Names stand beside their marks."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from whycheck._arrays import Floats, Mask
from whycheck.report import drawing
from whycheck.report.document import Number, Sheet, text_of
from whycheck.report.drawing import BLUE, GREY, LINE, PALE, VERMILION, Look, Looks, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 4.4
"""In inches: two figures fit side by side on a page, and one fits a phone."""

_ROWS = drawing.RowSpace(WIDTH, spare=0.75, name_width=24)
_MOST_TICKS = 6
_NIL = 1e-6
"""On a log scale, what is less than this is 0 but for rounding."""


class Mark(NamedTuple):
    """A mean on a row of its own, with its interval and the values behind it."""

    name: str
    look: Look
    mean: float
    low: float = np.nan
    high: float = np.nan
    values: Sequence[float] = ()
    group: str = ""


class Point(NamedTuple):
    name: str
    look: Look
    x: float
    y: float
    filled: bool = True


class Curve(NamedTuple):
    """Means at several places along x, with the ends of their intervals."""

    name: str
    look: Look
    x: Floats
    mean: Floats
    low: Floats
    high: Floats


def _measured_rows(names: Sequence[str], measure: str, more: float = 0) -> tuple["Figure", "Axes"]:
    """Return axes with a row for each name, and `more` inches for a legend or a label."""
    figure, axes = drawing.named_rows(names, _ROWS._replace(spare=_ROWS.spare + more))
    drawing.limit_ticks(axes.xaxis, 5, steps=[1, 2, 5, 10])
    axes.set_xlabel(wrapped(measure, 34))
    return figure, axes


def interval_plot(
    marks: Sequence[Mark], measure: str, reference: tuple[str, float] | None = None
) -> "Figure":
    """A mean and its interval on each row.

    Neighbours of one group share a band, with its name at the side.
    """
    figure, axes = _measured_rows([mark.name for mark in marks], measure, 0.2 * bool(reference))
    for row, mark in enumerate(marks):
        colour = mark.look.color
        # Spread out, so that equal values stay visible.
        heights = row + np.linspace(-0.28, 0.28, len(mark.values) + 2)[1:-1]
        axes.plot(mark.values, heights, ".", color=colour, alpha=0.5, markersize=6.5, mew=0)
        axes.plot([mark.low, mark.high], [row, row], color=colour, linewidth=1.4)
        axes.plot(mark.mean, row, color=colour, marker=mark.look.marker)
    for group in dict.fromkeys(mark.group for mark in marks if mark.group):
        rows = [row for row, mark in enumerate(marks) if mark.group == group]
        axes.axhspan(rows[0] - 0.42, rows[-1] + 0.42, color="#F0F0F0", zorder=0)
        beside = axes.get_yaxis_transform()
        axes.text(1.03, np.mean(rows).item(), group, transform=beside, va="center")
    if reference:
        name, value = reference
        axes.axvline(value, color=GREY, linestyle="--", linewidth=1)
        above = axes.get_xaxis_transform()
        axes.text(value, 1.02, name, transform=above, ha="center", va="bottom", color=GREY)
    axes.margins(x=0.08)
    return figure


def bar_plot(bars: Sequence[Mark], measure: str, digits: int = 3) -> "Figure":
    figure, axes = _measured_rows([bar.name for bar in bars], measure)
    values, colours = [bar.mean for bar in bars], [bar.look.color for bar in bars]
    drawn = axes.barh(range(len(bars)), values, 0.65, color=colours)
    axes.bar_label(drawn, fmt=f"%.{digits}f", padding=3)
    axes.set_xlim(0, 1.3 * max(values) or 1)
    return figure


def line_plot(
    curves: pd.DataFrame, looks: Looks, x: str, y: str, *, percents: bool = False
) -> "Figure":
    """A line for each column."""
    names = [str(name) for name in curves]
    figure, axes = _labelled_axes(names, x, y)
    ends = []
    for name in names:
        look, curve = looks[name], curves[name]
        axes.plot(curve.index, curve, **look._asdict(), markersize=3.5, linewidth=1.1)
        known = curve.dropna()
        ends.append(Point(name, look, known.index[-1], known.iloc[-1]))
    drawing.limit_ticks(axes.xaxis, 8, integer=True, steps=[1, 2, 5, 10])
    if percents:
        axes.set_ylim(-3, 103)
    if not percents and np.allclose([end.y for end in ends], ends[0].y):
        # Lines that meet at the end are named in the order of their areas, without pointers.
        ends = [end._replace(x=np.nan, y=curves[end.name].mean()) for end in ends]
    _name_at_side(axes, ends)
    return figure


def scatter_plot(points: Sequence[Point], x: str, y: str) -> "Figure":
    figure, axes = _labelled_axes([point.name for point in points], x, y)
    for point in points:
        axes.plot(point.x, point.y, **_symbol(point), clip_on=False)
    axes.margins(0.1)
    drawing.limit_ticks(axes.xaxis, 3)
    _name_at_side(axes, points)
    return figure


def cost_plot(marks: Sequence[Mark], costs: Sequence[float], measure: str, cost: str) -> "Figure":
    """`interval_plot` of percents, and beside it a bar for each row's cost, on a log scale."""
    figure = interval_plot(marks, measure)
    scores, panels = figure.axes[0], figure.add_gridspec(1, 2)
    scores.set_subplotspec(panels[0])
    scores.set(xlim=(-6, 106), xticks=[0, 50, 100])
    beside = drawing.add_axes(figure, panels[1], ylim=scores.get_ylim(), yticks=[], xlabel=cost)
    lengths = np.log10(np.maximum(costs, 1))
    bars = beside.barh(range(len(marks)), lengths, 0.55, color=PALE)
    beside.bar_label(bars, [_short_number(float(f"{n:.2g}")) for n in costs], padding=2, size=8)
    powers = range(0, int(lengths.max()) + 2, 1 + int(lengths.max()) // 3)
    beside.set_xticks(powers, [_short_number(10**each) for each in powers])
    beside.set_xlim(0, 1.35 * max(1, lengths.max()))
    return figure


def curve_plot(
    curves: Sequence[Curve], floors: Mapping[str, float], x: str, y: str, *, is_error: bool
) -> "Figure":
    """Curves with error bars, and a level line for each of the `floors`.

    x is on a log scale; so is an error, while other y are percents.
    """
    labels = [wrapped(name, 62) for name in (*(curve.name for curve in curves), *floors)]
    lines = sum(1 + label.count("\n") for label in labels)
    figure, axes = drawing.new_axes(WIDTH, 3 + 1.1 * LINE * lines)
    for curve in curves:
        look = curve.look
        style = (look if len(curve.x) > 1 else look._replace(linestyle="none"))._asdict()
        axes.plot(curve.x, curve.mean, **style, markersize=4.5, linewidth=1.2)
        axes.vlines(curve.x, curve.low, curve.high, color=look.color, linewidth=1)
    for level, dashes in zip(floors.values(), (":", "-.", "--"), strict=False):
        axes.axhline(level, color=GREY, linestyle=dashes, linewidth=1.2)
    _log_scale(axes, "x", np.concatenate([curve.x for curve in curves]))
    if len(curves) == 1 and len(places := curves[0].x) <= _MOST_TICKS:
        axes.set_xticks(places, [_short_number(float(f"{each:.3g}")) for each in places])
        axes.set_xticks([], minor=True)
    if is_error:
        ends = [np.concatenate([each.mean, each.high]) for each in curves]
        # The lower end of a wide interval may be 0, which must not stretch the axis.
        lows = [np.maximum(each.low, each.mean / 2) for each in curves]
        _log_scale(axes, "y", np.hstack([*ends, *lows, *floors.values()]))
    else:
        axes.set_ylim(-3, 103)
    axes.grid(color="#E8E8E8", linewidth=0.6)
    axes.set(xlabel=wrapped(x, 50), ylabel=wrapped(y, 38), axisbelow=True)
    figure.legend(axes.lines, labels, loc="outside lower left", frameon=False, fontsize=8)
    return figure


def _log_scale(axes: "Axes", which: str, values: Floats) -> None:
    """Puts an axis on a log scale with plain numbers, and with room for 0 if a value is there."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    values = values[np.isfinite(values)]
    if values.min() < 0 or values.max() < _NIL:
        return
    axis, positive = getattr(axes, f"{which}axis"), values[values >= _NIL]
    low, high = positive.min() / 1.3, positive.max() * 1.3
    if len(positive) < len(values):
        least = 10 ** np.floor(np.log10(positive.min()))
        getattr(axes, f"set_{which}scale")("symlog", linthresh=least, linscale=0.5)
        low = -0.3 * least
    else:
        getattr(axes, f"set_{which}scale")("log")
        if high / low < (100 if which == "x" else 1000):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.set(**{f"{which}lim": (low, high)})
    plain = FuncFormatter(lambda value, _: _short_number(value))
    axis.set_major_formatter(plain)
    # Over a narrow range there may be only minor ticks.
    axis.set_minor_formatter(plain if 0 < low > high / 3 else NullFormatter())


def _short_number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _symbol(point: Point) -> dict[str, Any]:
    colour = point.look.color
    return {"color": colour, "marker": point.look.marker, "mfc": colour if point.filled else "w"}


def _pitch(names: Sequence[str]) -> float:
    return LINE * drawing.most_lines(map(wrapped, names))


def _labelled_axes(names: Sequence[str], x: str, y: str) -> tuple["Figure", "Axes"]:
    figure, axes = drawing.new_axes(WIDTH, max(2.9, 0.75 + (0.05 + _pitch(names)) * len(names)))
    axes.set(xlabel=wrapped(x, 36), ylabel=wrapped(y, 38))
    return figure, axes


def _name_at_side(axes: "Axes", points: Sequence[Point]) -> None:
    """Names the points at the right, each as near to its height as the others allow."""
    points, (low, high) = sorted(points, key=lambda each: -each.y)[::-1], axes.get_ylim()
    inches = axes.figure.bbox.height / axes.figure.dpi - 0.7
    gap = _pitch([point.name for point in points]) / inches
    steps = gap * np.arange(len(points))
    wanted = (np.array([point.y for point in points]) - low) / (high - low)
    heights = steps + isotonic_regression(wanted - steps).x.clip(gap / 2, 1 - gap / 2 - steps[-1])
    for height, point in zip(heights, points, strict=True):
        axes.plot(1.08, height, **_symbol(point), ms=5, transform=axes.transAxes, clip_on=False)
        axes.text(1.12, height, wrapped(point.name), transform=axes.transAxes, va="center", size=8)
        if not np.isnan(point.x):
            pointer = {"arrowstyle": "-", "color": PALE, "linewidth": 0.7, "linestyle": ":"}
            ends = (point.x, point.y), (1.06, height)
            axes.annotate("", *ends, textcoords="axes fraction", arrowprops=pointer, zorder=0)


def heat_map(sheet: Sheet) -> "Figure":
    """A shaded table of one text column."""
    from matplotlib.patches import Rectangle

    rows = sheet.rows
    headers = [wrapped(name, 13, 12) for name in sheet.header[1:]]
    top = 0.17 * drawing.most_lines(headers)
    figure, axes = drawing.new_axes(2 + 0.98 * len(headers), 0.3 + top + 0.4 * len(rows))
    axes.set(xlim=(-0.5, len(headers) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.set_xticks(range(len(headers)), headers)
    axes.set_yticks(range(len(rows)), [wrapped(text_of(row[0]), 24, 2) for row in rows])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    for y, row in enumerate(rows):
        for x, cell in enumerate(row[1:]):
            if (strength := sheet.strength(cell, y >= len(sheet.sections[0]))) is not None:
                colour = drawing.shade(strength)
                axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=colour, ec="w"))
            text = wrapped(text_of(cell), 13, 2)
            if isinstance(cell, Number) and cell.has_margin:
                text = drawing.literal("\n".join(piece.strip() for piece in cell.pieces()))
            axes.text(x, y, text, ha="center", va="center", fontsize=8, in_layout=False)
    return figure


def stacked_losses(losses: pd.DataFrame, measure: str) -> "Figure":
    """A bar for each row, of up to four columns. Negative parts stack to the left."""
    figure, axes = _measured_rows(losses.index.tolist(), measure, 0.3)
    right, left = np.zeros((2, len(losses)))
    for name, colour in zip(
        losses, (GREY, drawing.SKY, drawing.GREEN, drawing.ORANGE), strict=False
    ):
        values = losses[name].to_numpy()
        starts = np.where(values < 0, left, right)
        axes.barh(range(len(losses)), values, 0.65, starts, color=colour, label=str(name))
        right, left = right + values.clip(min=0), left + values.clip(max=0)
    axes.axvline(0, color="k", linewidth=0.8)
    axes.set_xlim(1.05 * left.min(), max(1, 1.05 * right.max()))
    figure.legend(loc="outside upper right", ncols=2, frameon=False, handlelength=1)
    return figure


def outline(nodes: Sequence[tuple[int, str, str]]) -> "Figure":
    """A tree from the depth, condition and outcome of each node, parents first."""
    texts = [
        (depth, wrapped(condition, 46 - 3 * depth, 5), wrapped(outcome, 54 - 3 * depth))
        for depth, condition, outcome in nodes
    ]
    tops = np.cumsum([0, *(2.6 + f"{first}{second}".count("\n") for _, first, second in texts)])
    figure, axes = drawing.new_axes(WIDTH, 0.1 + LINE * tops[-1])
    axes.set(xlim=(0, 20), ylim=(tops[-1], 0))
    axes.set_axis_off()
    latest: dict[int, float] = {}
    for top, (depth, condition, outcome) in zip(tops, texts, strict=False):
        latest[depth] = middle = top + 0.45
        if depth:
            elbow = [depth - 0.8, depth - 0.8, depth + 0.2], [latest[depth - 1], middle, middle]
            axes.plot(*elbow, color=GREY, linewidth=0.8)
        axes.plot(depth + 0.2, middle, "o", color=GREY, markersize=3.5)
        below = top + 1.1 + 1.08 * condition.count("\n")
        axes.text(depth + 0.6, top, condition, va="top", in_layout=False)
        axes.text(depth + 0.6, below, outcome, va="top", color=GREY, fontsize=8.5, in_layout=False)
    return figure


class Panel(NamedTuple):
    """Pairs of numbers that should be equal, and which of them are at fault."""

    name: str
    x: Floats
    y: Floats
    at_fault: Mask


def agreement_plot(panels: Sequence[Panel], x: str, y: str) -> "Figure":
    """Points around the line of equality, in a small panel for each name."""
    across = min(len(panels), 3)
    down = -(-len(panels) // across)
    figure = drawing.new_figure(WIDTH, 2.2 if down == 1 < across else 3.4)
    for place, panel in enumerate(panels, start=1):
        axes = drawing.add_axes(figure, down, across, place)
        ends = [min(panel.x.min(), panel.y.min()), max(panel.x.max(), panel.y.max())]
        axes.plot(ends, ends, color=GREY, linewidth=0.7)
        sound, faulty = ~panel.at_fault, panel.at_fault
        axes.plot(panel.x[sound], panel.y[sound], ".", color=BLUE, alpha=0.5, ms=5, mew=0)
        axes.plot(panel.x[faulty], panel.y[faulty], "x", color=VERMILION, ms=3, mew=0.7)
        axes.set_title(wrapped(panel.name, 15, 2), fontsize=8.5)
        axes.locator_params(nbins=3 if across > 1 else 6)
        axes.tick_params(labelsize=8)
    figure.supxlabel(wrapped(x, 50), fontsize=9)
    figure.supylabel(wrapped(y, 38), fontsize=9)
    return figure
