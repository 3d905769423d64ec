"""Bars of attributions: for one row, and on average."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from whycheck._errors import shortened
from whycheck.report.explain_text import headline, largest
from whycheck.report.figures.style import BLUE, GREY, VERMILION, Picture, literal, new_axes
from whycheck.studies.explain import Explained

_MOST_BARS = 20


def row_figure(found: Explained, position: int, label: object) -> Picture:
    names, values, errors = zip(*largest(found, position, _MOST_BARS), strict=True)
    figure, axes = _bars(names, values)
    if any(errors):
        axes.errorbar(
            values, range(len(values)), xerr=1.96 * np.array(errors), fmt="none", color="k"
        )
    figure.suptitle(literal(headline(found, position, label)), wrap=True)
    target = shortened(str(found.native.call.classes[found.targets[position]]), 30)
    axes.set_xlabel(literal(f"{_measure(found.method, found.unit)}\ntoward {target}"))
    return figure


def importance_figure(importance: "pd.Series[float]", method: str, unit: str) -> Picture:
    shown = importance.sort_values(ascending=False, kind="stable")[:_MOST_BARS]
    figure, axes = _bars([shortened(str(name), 40) for name in shown.index], shown.tolist())
    part = (
        f": the largest {len(shown)} of {len(importance)}" if len(shown) < len(importance) else ""
    )
    figure.suptitle(f"Mean size of each attribute's attribution{part}")
    axes.set_xlabel(literal(_measure(method, unit)))
    return figure


def _measure(method: str, unit: str) -> str:
    return f"{method}, in {unit}" if unit else method


def _bars(names: Sequence[str], values: Sequence[float]) -> tuple[Picture, Axes]:
    figure, axes = new_axes(5 + 0.06 * max(map(len, names)), 1.4 + 0.28 * len(names))
    axes.barh(
        range(len(names)), values, color=[BLUE if each >= 0 else VERMILION for each in values]
    )
    axes.set_yticks(range(len(names)), [literal(name) for name in names])
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.invert_yaxis()
    return figure, axes
