"""One look for every figure."""

import io
import textwrap
from typing import Any, NamedTuple
from zlib import crc32

from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from rich.cells import cell_len, chop_cells

from whycheck.report.terminal import printable

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#666666"
SKY, GREEN, ORANGE, PURPLE, BLACK = "#56B4E9", "#009E73", "#E69F00", "#CC79A7", "#000000"
PALE = "#AAAAAA"
WIDTH = 4.4
"""In inches: two figures fit side by side on a page, and one fits a phone."""


class Look(NamedTuple):
    color: str
    marker: str
    linestyle: str = "-"


# There are more explainers than safe colours, so those that share one differ in shape and line.
_LOOKS = {
    "kernel_shap": Look(BLUE, "o"),
    "exact_shapley": Look(SKY, "s"),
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
    "random": Look(GREY, "x", ":"),
    "ordinal": Look(BLUE, "o"),
    "onehot": Look(ORANGE, "s"),
    "dummy": Look(GREEN, "^"),
    "binary": Look(PURPLE, "D"),
    "target": Look(VERMILION, "v"),
}


def look_of(label: str) -> Look:
    """An explainer's or encoding's look. It depends on the label alone, so it never changes."""
    if label in _LOOKS:
        return _LOOKS[label]
    number, name = crc32(label.encode(errors="replace")), label.partition("(")[0]
    colours = (BLUE, VERMILION, SKY, GREEN, ORANGE, PURPLE, BLACK)
    colour = _LOOKS[name].color if name in _LOOKS else colours[number % len(colours)]
    return Look(colour, "<>pXh+"[number % 6], "-.")


def shade(strength: float) -> str:
    """Blue for 1 and vermilion for -1, pale enough for black text."""
    full, share = to_rgb(BLUE if strength > 0 else VERMILION), 0.62 * min(abs(strength), 1)
    red, green, blue = (1 - share * (1 - each) for each in full)
    return to_hex((red, green, blue))


class Picture(Figure):
    """A figure that a notebook shows even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=110)
        return content.getvalue()


def new_axes(width: float, height: float) -> tuple[Picture, Axes]:
    figure = Picture(figsize=(width, height), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: Any) -> str:
    """Users' text, which matplotlib must not read as a formula."""
    return printable(str(text)).replace("$", r"\$")


def wrapped(text: str, width: int = 24, most_lines: int = 3) -> str:
    """As `literal`, in lines of a width at which Chinese and Japanese characters count twice."""
    lines = [
        piece
        for line in textwrap.wrap(printable(text), width)
        for piece in (chop_cells(line, width) if cell_len(line) > width else [line])
    ]
    if len(lines) > most_lines:
        # Long names often differ only at the end.
        lines = [*lines[: most_lines - 1], f"…{lines[-1]}"]
    return literal("\n".join(lines))
