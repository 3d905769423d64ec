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
        yield plain(f"{partial_note(run)}\n")
    yield from sheet_blocks(sheets, width)
    yield from list_blocks("Notes", notes)
    yield plain("Verdict", "bold")
    yield plain(verdict)


def partial_note(run: Run) -> str:
    planned = len(run.parts) + run.missing
    return f"This run is partial: {run.missing:,} of {planned:,} results are missing."


def sheet_blocks(sheets: Iterable[Sheet], width: int) -> Iterator[RenderableType]:
    caption = ""
    for sheet in sheets:
        yield plain(sheet.title, "bold")
        # Tables of one kind in a row share their caption.
        yield plain("" if sheet.caption == caption else f"{sheet.caption}\n")
        caption = sheet.caption
        yield from tables(sheet.header, sheet.sections, width, sheet.text_columns)


def list_blocks(title: str, texts: Sequence[str]) -> list[RenderableType]:
    return [plain(title, "bold"), bullets(texts), plain("")] if texts else []
