"""The colours, text and axes from which every figure is built.

matplotlib is imported late, since a summary in the terminal should not wait for it.
"""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.cells import cell_len, chop_cells

from whycheck._arrays import Floats
from whycheck._errors import InputError
from whycheck.report.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#666666"
SKY, GREEN, ORANGE, PURPLE, BLACK = "#56B4E9", "#009E73", "#E69F00", "#CC79A7", "#000000"
PALE = "#AAAAAA"
_COLOURS, _MARKERS = (BLUE, VERMILION, SKY, GREEN, ORANGE, PURPLE, BLACK), "osD^v<>pXhP*"
LINE = 0.16
"""The height of a line of text, in inches."""
ZERO_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "zorder": 0.5}
_CROWDED = 0.1
"""Numbers are skewed if nine in ten of them lie within this share of their range."""


class Look(NamedTuple):
    color: str
    marker: str
    linestyle: str = "-"


# There are more explainers than safe colours, so those that share one differ in shape and line.
_LOOKS = {
    "kernel_shap": Look(BLUE, "o"),
    "exact_shapley": Look(SKY, "s"),
    "exact_interactions": Look(SKY, "D", "--"),
    "shapley": Look(BLUE, "X", "--"),
    "shapley_sampling": Look(PURPLE, "D"),
    "lime": Look(GREEN, "^"),
    "saliency": Look(ORANGE, "v"),
    "gradient_x_input": Look(VERMILION, "s"),
    "integrated_gradients": Look(BLACK, "d"),
    "lrp": Look(SKY, "x", "--"),
    "deeplift": Look(ORANGE, "P", "--"),
    "occlusion": Look(VERMILION, "o", "--"),
    "smoothgrad": Look(PURPLE, "^", "--"),
    "minimal_flips": Look(BLACK, "*", "--"),
    "one_step": Look(GREEN, "P", "--"),
    "constant": Look(GREY, "s", ":"),
    "random": Look(GREY, "x", ":"),
    "ordinal": Look(BLUE, "o"),
    "onehot": Look(ORANGE, "s"),
    "dummy": Look(GREEN, "^"),
    "binary": Look(PURPLE, "D"),
    "target": Look(VERMILION, "v"),
    "frequency": Look(SKY, "P"),
    "native": Look(BLACK, "X"),
}
Looks = Mapping[str, Look]


def assign_looks(labels: Iterable[str], curves: Mapping[str, Iterable[str]] | None = None) -> Looks:
    """Give each method of a run a look of its own, for all its figures.

    A built-in name always has the same. The labels on a curve share that curve's.
    """
    curves = curves or {}
    curve_of = {label: name for name, members in curves.items() for label in members}
    methods = sorted({curve_of.get(label, label) for label in labels})
    looks = {name: _LOOKS[name] for name in methods if name in _LOOKS and name not in curves}
    for name in [name for name in methods if name not in looks]:
        # The rarest colour and marker, and among those the ones of the name without settings.
        usual, taken = _LOOKS.get(name.partition("(")[0], Look("", "")), list(looks.values())
        merits = {
            (colour, marker): (
                sum(each[:2] == (colour, marker) for each in taken),
                sum(each.color == colour for each in taken),
                sum(each.marker == marker for each in taken),
                colour != usual.color,
                marker != usual.marker,
            )
            for colour, marker in product(_COLOURS, _MARKERS)
        }
        best = min(merits, key=merits.__getitem__)
        looks[name] = Look(*best, "--" if merits[best][1] else "-")
    return looks | {label: looks[name] for label, name in curve_of.items() if name in looks}


def shade(strength: float) -> str:
    """Return blue for 1 and vermilion for -1, pale enough for black text."""
    from matplotlib.colors import to_hex, to_rgb

    full, share = to_rgb(BLUE if strength > 0 else VERMILION), 0.62 * min(abs(strength), 1)
    red, green, blue = (1 - share * (1 - channel) for channel in full)
    return to_hex((red, green, blue))


def literal(text: Any) -> str:
    """Escape a user's text, which matplotlib must not read as a formula."""
    return printable(str(text)).replace("$", r"\$")


def wrapped(text: str, width: int = 24, most: int = 3) -> str:
    """Escape the text, in at most so many lines. Chinese and Japanese characters count twice."""
    if len(text.partition(" ")[0]) > width:
        # Between a name and its settings, where a word would otherwise be cut.
        text = text.replace("(", " (", 1)
    lines = [
        piece
        for line in textwrap.wrap(printable(text), width)
        for piece in (chop_cells(line, width) if cell_len(line) > width else [line])
    ]
    if len(lines) > most:
        # Long names often differ only at the end.
        lines = [*lines[: most - 1], f"…{lines[-1]}"]
    return literal("\n".join(lines))


def most_lines(labels: Iterable[str]) -> int:
    return 1 + max(label.count("\n") for label in labels)


def widest_line(labels: Iterable[str]) -> float:
    """Return about how wide the labels are, in inches."""
    return 0.08 * max(cell_len(line) for label in labels for line in label.split("\n"))


def new_figure(width: float, height: float) -> "Figure":
    from whycheck.report.figures import Picture

    return Picture(figsize=(width, height), layout="constrained")


def add_axes(figure: "Figure", *place: Any, **options: Any) -> "Axes":
    axes: Axes = figure.add_subplot(*place, **options)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def new_axes(width: float, height: float, ax: "Axes | None" = None) -> tuple["Figure", "Axes"]:
    """Make a figure of this size with its axes, unless the user has brought their own."""
    from matplotlib.axes import Axes

    if ax is None:
        return (figure := new_figure(width, height)), add_axes(figure)
    if not isinstance(ax, Axes):
        raise InputError(f"`ax` must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax.figure.figure, ax


class RowSpace(NamedTuple):
    """The room in a figure of named rows, in inches."""

    width: float
    spare: float
    """The height of all but the rows."""
    name_width: int
    """In characters."""
    least_pitch: float = 0
    widens: bool = False
    """Whether the names come on top of `width`."""


def named_rows(
    names: Sequence[str | tuple[str, ...]], space: RowSpace, ax: "Axes | None" = None
) -> tuple["Figure", "Axes"]:
    """Return axes with a row for each name, the first on top. A tuple's parts each start a line."""
    in_parts = [(name,) if isinstance(name, str) else name for name in names]
    labels = ["\n".join(wrapped(part, space.name_width) for part in parts) for parts in in_parts]
    pitch = max(space.least_pitch, 0.07 + LINE * most_lines(labels))
    width = space.width + space.widens * widest_line(labels)
    figure, axes = new_axes(width, space.spare + pitch * len(names), ax)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    return figure, axes


def write_beside(axes: "Axes", texts: Sequence[str]) -> Any:
    """Write a text to the right of each row, where no mark can hide it."""
    side = axes.secondary_yaxis("right")
    side.set_yticks(range(len(texts)), texts)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)
    return side


def limit_ticks(axis: Any, most: int, **options: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(most, **options))


def number_axis(axis: Any, label: str, width: int = 64) -> None:
    """Label an axis, and write its numbers in full: an offset or power apart is easily missed."""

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

    limit_ticks(axis, 5, steps=[1, 2, 5, 10], min_n_ticks=3)
    axis.set_major_formatter(written)
    axis.set_label_text(wrapped(label, width))


def in_full(number: float) -> str:
    """Write a number without a power. Years go without a comma."""
    text = f"{number:z,.0f}" if 10_000 <= abs(number) < 1e12 else f"{number:z.4g}"
    return text.replace("-", "\N{MINUS SIGN}")


def spread_if_skewed(axes: "Axes", numbers: Floats) -> None:
    """Make the x axis logarithmic on either side of 0, if that spreads crowded numbers out."""
    from matplotlib.ticker import NullLocator

    if len(sizes := np.abs(numbers[numbers != 0])) < 10:
        return
    least = 10 ** np.floor(np.log10(np.quantile(sizes, 0.02)))
    middle = np.ptp(np.quantile(numbers, [0.05, 0.95]))
    if middle < _CROWDED * np.ptp(numbers) and sizes.max() > 100 * least:
        axes.set_xscale("symlog", linthresh=least, linscale=0.5)
        axes.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.xaxis.set_major_formatter(lambda value, _: in_full(value))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.autoscale_view()
        axes.set_xlabel(f"{axes.get_xlabel()} (logarithmic)")


class Drawn(NamedTuple):
    """Some axes, with the words that go around them."""

    axes: "Axes"
    title: str
    notes: list[str]

    @property
    def figure(self) -> "Figure":
        return self.axes.figure.figure

    def captioned(self) -> "Figure":
        """Put the title above the figure, and below it the notes, the last on a line of its own."""
        figure, inches = self.figure, self.figure.get_figwidth()
        figure.suptitle(wrapped(self.title, int(10 * inches)))
        paragraphs = filter(None, (" ".join(self.notes[:-1]), self.notes[-1]))
        text = "\n".join(wrapped(paragraph, int(15 * inches), 4) for paragraph in paragraphs)
        figure.supxlabel(text, fontsize="small", color=GREY)
        return figure
