"""One look for every figure."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from whycheck.report.terminal import printable

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#666666"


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
