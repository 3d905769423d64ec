"""The axes, bars and captions from which an explanation's figures are built."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.cells import cell_len

from whycheck._arrays import Floats, Indices
from whycheck.explaining.attributions.wording import MARGIN
from whycheck.report.plots import BLACK, BLUE, GREY, VERMILION, new_axes, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

AS_LINES = "with 95% margins as lines"
_NAME_WIDTH = 36


def rows_figure(
    names: Sequence[str | tuple[str, ...]], beside: float = 0, pitch: float = 0.28
) -> tuple["Figure", "Axes"]:
    """Axes with a row for each name, the first on top, and `beside` inches to spare at the side.

    The parts of a name that is a tuple each start a line.
    """
    parts = [(name,) if isinstance(name, str) else name for name in names]
    labels = ["\n".join(wrapped(part, _NAME_WIDTH) for part in each) for each in parts]
    lines = [label.split("\n") for label in labels]
    width = max(cell_len(line) for each in lines for line in each)
    pitch = max(pitch, 0.07 + 0.17 * max(map(len, lines)))
    figure, axes = new_axes(5 + beside + 0.08 * width, 1.9 + pitch * len(names))
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return figure, axes


def write_beside(axes: "Axes", texts: Sequence[str]) -> Any:
    """Writes a text to the right of each row, where no mark can hide it."""
    side = axes.secondary_yaxis("right")
    side.set_yticks(range(len(texts)), texts)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)
    return side


def bar_figure(
    names: Sequence[str | tuple[str, ...]], values: Sequence[float], errors: Sequence[float]
) -> tuple["Figure", "Axes"]:
    figure, axes = rows_figure(names)
    axes.barh(range(len(names)), values, color=colours_by_sign(values))
    draw_margins(axes, np.array(values), np.arange(len(names)), errors)
    zero_line(axes)
    return figure, axes


def colours_by_sign(values: Sequence[float]) -> list[str]:
    return [BLUE if each >= 0 else VERMILION for each in values]


def draw_margins(axes: "Axes", ends: Floats, rows: Indices, errors: Sequence[float]) -> None:
    if any(errors):
        axes.errorbar(ends, rows, xerr=MARGIN * np.array(errors), fmt="none", color=BLACK, lw=1)


def zero_line(axes: "Axes") -> None:
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0.5)


def number_axis(axis: Any, label: str, width: int = 64) -> None:
    """Labels an axis, and writes its numbers in full: an offset or power apart is easily missed."""
    from matplotlib.ticker import MaxNLocator

    def written(value: float, _: object) -> str:
        ticks = axis.get_majorticklocs()
        step = abs(ticks[-1] - ticks[0]) / max(len(ticks) - 1, 1) or 1
        decimals = max(0, -int(np.floor(np.log10(step) + 1e-6)))
        # Years go without a comma.
        comma = "," if np.abs(ticks).max() >= 10_000 else ""
        is_long = decimals > 7 or step >= 1e10
        exact = round(value / step) * step
        text = f"{exact:z.12g}" if is_long else f"{value:z{comma}.{decimals}f}"
        return text.replace("-", "\N{MINUS SIGN}")

    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    axis.set_major_formatter(written)
    axis.set_label_text(wrapped(label, width))


def add_captions(figure: "Figure", title: str, *notes: str) -> None:
    """Puts the title above the figure, and below it the notes, the last on a line of its own."""
    inches = figure.get_figwidth()
    figure.suptitle(wrapped(title, int(10 * inches)))
    paragraphs = filter(None, (" ".join(notes[:-1]), notes[-1]))
    text = "\n".join(wrapped(each, int(15 * inches), 4) for each in paragraphs)
    figure.supxlabel(text, fontsize="small", color=GREY)
