"""Lays a study's tables, notes and verdict out for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType

from whycheck.report.terminal import bullets, plain, tables
from whycheck.report.view import Sheet
from whycheck.runs.run import Run


def summary_blocks(
    run: Run, sheets: Iterable[Sheet], notes: Sequence[str], verdict: str, width: int
) -> Iterator[RenderableType]:
    if run.missing:
        planned = len(run.parts) + run.missing
        yield plain(f"This run is partial: {run.missing:,} of {planned:,} results are missing.\n")
    caption = ""
    for sheet in sheets:
        yield plain(sheet.title, "bold")
        # Tables of one kind in a row share their caption.
        yield plain("" if sheet.caption == caption else f"{sheet.caption}\n")
        caption = sheet.caption
        yield from tables(sheet.header, sheet.sections, width, sheet.text_columns)
    if notes:
        yield plain("Notes", "bold")
        yield bullets(notes)
        yield plain("")
    yield plain("Verdict", "bold")
    yield plain(verdict)
