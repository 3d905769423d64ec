"""Turns a figure into a file's bytes, the same each time and whatever the user's own style."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from matplotlib import font_manager, style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.text import Text

from whycheck._errors import listed, notify

_FONT = "DejaVu Sans"
_STYLE: dict[str, Any] = {
    "font.size": 9,
    # Text stays text, so that the browser finds a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "whycheck",
    # Journals refuse Type 3 fonts.
    "pdf.fonttype": 42,
}
_UNDATED: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
    "png": {},
}
FIGURE_FORMATS = tuple(_UNDATED)
_styling = threading.Lock()
"""matplotlib's style belongs to the process, so threads take turns to change it."""


class Picture(Figure):
    """A figure that a notebook shows even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=110)
        return content.getvalue()


def figure_bytes(draw: Callable[[], Figure], suffix: str) -> bytes:
    content = io.BytesIO()
    with _styling, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = draw()
        if suffix != "svg":
            add_fonts(figure)
        figure.savefig(content, format=suffix, dpi=200, metadata=_UNDATED[suffix])
    return content.getvalue()


def inline_svg(draw: Callable[[], Figure], name: str) -> tuple[str, float]:
    """The element, with ids that no other figure of the page has, and its width in points."""
    svg = figure_bytes(draw, "svg").decode()
    svg = svg[svg.index("<svg") :]

    def own_ids(tag: re.Match[str]) -> str:
        return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{name}-", tag[0])

    # Its one rule, for `*`, would reach the whole page.
    svg = re.sub(r"<style.*?</style>", "", re.sub(r'<g id="[^"]*"', "<g", svg), count=1)
    return re.sub(r"<[^>]+>", own_ids, svg), float(re.findall(r'width="([\d.]+)pt"', svg)[0])


def add_fonts(drawn: Artist) -> None:
    """Fall back on any installed font that has the characters which matplotlib's own lacks."""
    texts = drawn.findobj(Text)
    lacking = {ord(each) for text in texts for each in text.get_text() if not each.isspace()}
    lacking -= _characters(str(font_manager.findfont(_FONT)))
    families = [_FONT]
    paths = sorted(font_manager.findSystemFonts()) if lacking else []
    for path in sorted(paths, key=lambda each: "Regular" not in each):
        if lacking and lacking & _characters(path):
            with suppress(OSError, RuntimeError):
                font_manager.fontManager.addfont(path)
                families.append(font_manager.get_font(path).family_name)
                lacking -= _characters(path)
    if lacking:
        notify(
            f"No installed font has {listed(map(chr, sorted(lacking)), 8)}, so PNG and PDF figures "
            "show boxes there. Install one, such as Noto Sans, or export SVG."
        )
    for text in texts:
        text.set_fontfamily(families)


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()
