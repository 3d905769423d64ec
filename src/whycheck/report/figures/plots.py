"""The kinds of plot that the reports share. Names stand beside their marks, never in a key."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.optimize import isotonic_regression

from whycheck.report.figures.style import (
    GREY,
    PALE,
    WIDTH,
    Look,
    Picture,
    look_of,
    new_axes,
    wrapped,
)

_LINE = 0.16
"""The height of a line of text, in inches."""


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


def named_rows(names: Sequence[str], extra_height: float = 0.75) -> tuple[Picture, Axes]:
    """Axes with a row for each name, the first on top."""
    labels = [wrapped(name) for name in names]
    pitch = 0.07 + _LINE * _most_lines(labels)
    figure, axes = new_axes(WIDTH, extra_height + pitch * len(names))
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure, axes


def interval_plot(
    marks: Sequence[Mark], measure: str, reference: tuple[str, float] | None = None
) -> Picture:
    """Neighbours of one group share a band, with its name at the side."""
    figure, axes = named_rows([mark.name for mark in marks], 0.75 + 0.2 * bool(reference))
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
    axes.set_xlabel(wrapped(measure, 34))
    return figure


def bar_plot(bars: Sequence[Mark], measure: str, digits: int = 3) -> Picture:
    figure, axes = named_rows([bar.name for bar in bars])
    values, colours = [bar.mean for bar in bars], [bar.look.color for bar in bars]
    drawn = axes.barh(range(len(bars)), values, 0.65, color=colours)
    axes.bar_label(drawn, fmt=f"%.{digits}f", padding=3)
    axes.set_xlim(0, 1.3 * max(values) or 1)
    axes.set_xlabel(wrapped(measure, 34))
    return figure


def line_plot(curves: pd.DataFrame, x: str, y: str, *, percents: bool = False) -> Picture:
    """A line for each column."""
    names = [str(name) for name in curves]
    figure, axes = _labelled_axes(names, x, y)
    ends = []
    for name in names:
        look, curve = look_of(name), curves[name]
        axes.plot(curve.index, curve, **look._asdict(), markersize=3.5, linewidth=1.1)
        known = curve.dropna()
        ends.append(Point(name, look, known.index[-1], known.iloc[-1]))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    if percents:
        axes.set_ylim(-3, 103)
    if not percents and np.allclose([end.y for end in ends], ends[0].y):
        # Lines that meet at the end are named in the order of their areas, without pointers.
        ends = [end._replace(x=np.nan, y=curves[end.name].mean()) for end in ends]
    _name_at_side(axes, ends)
    return figure


def scatter_plot(points: Sequence[Point], x: str, y: str, *, counts: bool = False) -> Picture:
    """With `counts`, x is on a log scale that has room for 0."""
    figure, axes = _labelled_axes([point.name for point in points], x, y)
    for point in points:
        axes.plot(point.x, point.y, **_symbol(point), clip_on=False)
    axes.margins(0.1)
    if counts:
        axes.set_xscale("symlog", linthresh=1, linscale=1.5)
        most = 4 * max(1, *(point.x for point in points))
        ticks = [0, *(100**n for n in range(int(np.log10(most) / 2) + 1))]
        short = {10**4: "10k", 10**6: "1M", 10**8: "100M"}
        axes.set_xticks(ticks, [short.get(tick, f"{tick:,}") for tick in ticks])
        axes.set_xlim(-0.3, most)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3))
    _name_at_side(axes, points)
    return figure


def _symbol(point: Point) -> dict[str, Any]:
    colour = point.look.color
    return {"color": colour, "marker": point.look.marker, "mfc": colour if point.filled else "w"}


def _most_lines(labels: Sequence[str]) -> int:
    return 1 + max(label.count("\n") for label in labels)


def _pitch(names: Sequence[str]) -> float:
    return _LINE * _most_lines([wrapped(name) for name in names])


def _labelled_axes(names: Sequence[str], x: str, y: str) -> tuple[Picture, Axes]:
    figure, axes = new_axes(WIDTH, max(2.9, 0.75 + (0.05 + _pitch(names)) * len(names)))
    axes.set(xlabel=wrapped(x, 36), ylabel=wrapped(y, 38))
    return figure, axes


def _name_at_side(axes: Axes, points: Sequence[Point]) -> None:
    """Each name is as near to the height of its point as it can be without hiding another."""
    points, (low, high) = sorted(points, key=lambda each: -each.y)[::-1], axes.get_ylim()
    gap = _pitch([point.name for point in points]) / (
        axes.figure.bbox.height / axes.figure.dpi - 0.7
    )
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
