"""Figures of one use each: a heat map, stacked losses and a tree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from whycheck.report.figures.plots import named_rows
from whycheck.report.figures.style import (
    GREEN,
    GREY,
    ORANGE,
    SKY,
    WIDTH,
    Picture,
    literal,
    new_axes,
    shade,
    wrapped,
)
from whycheck.report.view import Sheet


def heat_map(sheet: Sheet) -> Picture:
    """A shaded table of one text column."""
    rows = [row for section in sheet.sections for row in section]
    headers = [wrapped(name, 13, 12) for name in sheet.header[1:]]
    top = 0.17 * (1 + max(header.count("\n") for header in headers))
    figure, axes = new_axes(2 + 0.98 * len(headers), 0.3 + top + 0.4 * len(rows))
    axes.set(xlim=(-0.5, len(headers) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.set_xticks(range(len(headers)), headers)
    axes.set_yticks(range(len(rows)), [wrapped(row[0], 24, 2) for row in rows])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    for y, row in enumerate(rows):
        for x, cell in enumerate(row[1:]):
            if y < len(sheet.shades) and not np.isnan(strength := sheet.shades[y][x]):
                axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=shade(strength), ec="w"))
            text = literal(cell.replace(" ±", "\n±")) if "±" in cell else wrapped(cell, 13, 2)
            axes.text(x, y, text, ha="center", va="center", fontsize=8, in_layout=False)
    return figure


def stacked_losses(losses: pd.DataFrame, measure: str) -> Picture:
    """A bar for each row, of up to four columns. Negative parts stack to the left."""
    figure, axes = named_rows(losses.index.tolist(), 1.05)
    right, left = np.zeros((2, len(losses)))
    for name, colour in zip(losses, (GREY, SKY, GREEN, ORANGE), strict=False):
        values = losses[name].to_numpy()
        starts = np.where(values < 0, left, right)
        axes.barh(range(len(losses)), values, 0.65, starts, color=colour, label=str(name))
        right, left = right + values.clip(min=0), left + values.clip(max=0)
    axes.axvline(0, color="k", linewidth=0.8)
    axes.set(xlim=(1.05 * left.min(), max(1, 1.05 * right.max())), xlabel=measure)
    figure.legend(loc="outside upper right", ncols=2, frameon=False, handlelength=1)
    return figure


def outline(nodes: Sequence[tuple[int, str, str]]) -> Picture:
    """A tree from the depth, condition and outcome of each node, parents first."""
    texts = [
        (depth, wrapped(condition, 46 - 3 * depth, 5), wrapped(outcome, 54 - 3 * depth))
        for depth, condition, outcome in nodes
    ]
    tops = np.cumsum([0, *(2.6 + f"{first}{second}".count("\n") for _, first, second in texts)])
    figure, axes = new_axes(WIDTH, 0.1 + 0.16 * tops[-1])
    axes.set(xlim=(0, 20), ylim=(tops[-1], 0))
    axes.set_axis_off()
    latest: dict[int, float] = {}
    for top, (depth, condition, outcome) in zip(tops, texts, strict=False):
        latest[depth] = middle = top + 0.45
        if depth:
            axes.plot(
                [depth - 0.8, depth - 0.8, depth + 0.2],
                [latest[depth - 1], middle, middle],
                color=GREY,
                linewidth=0.8,
            )
        axes.plot(depth + 0.2, middle, "o", color=GREY, markersize=3.5)
        below = top + 1.1 + 1.08 * condition.count("\n")
        axes.text(depth + 0.6, top, condition, va="top", in_layout=False)
        axes.text(depth + 0.6, below, outcome, va="top", color=GREY, fontsize=8.5, in_layout=False)
    return figure
