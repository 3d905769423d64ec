"""Terminal output in which users' text is never markup or a control sequence."""

import io
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from whycheck.report.document import Cell, Document, text_of

WIDTH = 100
"""Where there is no terminal to ask."""
_REORDERS_TEXT = {"LRO", "RLO", "LRE", "RLE", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printable(text: str) -> str:
    """The text with control characters, other than line ends, spelled out."""

    def is_safe(character: str) -> bool:
        control = unicodedata.category(character) in ("Cc", "Cs")
        reorders = unicodedata.bidirectional(character) in _REORDERS_TEXT
        return character == "\n" or not (control or reorders)

    return "".join(each if is_safe(each) else ascii(each)[1:-1] for each in text)


def one_line(cell: Cell) -> str:
    return printable(text_of(cell)).replace("\n", " ")


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def show(blocks: Iterable[RenderableType]) -> None:
    """Write to standard output: styled on a terminal, and as plain text anywhere else."""
    if sys.stdout.isatty():
        Console().print(Group(*blocks), crop=False)
        return
    text = as_text(blocks) + "\n"
    try:
        text.encode(sys.stdout.encoding or "utf-8")
    except UnicodeEncodeError:
        text = text.replace("─", "-").replace(" ±", " +-")
    sys.stdout.write(text)


def as_text(blocks: Iterable[RenderableType], width: int = WIDTH) -> str:
    output = io.StringIO()
    console = Console(file=output, width=width, force_jupyter=False, force_terminal=False)
    console.print(Group(*blocks), crop=False)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def bullets(texts: Iterable[str]) -> Table:
    grid = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    for text in texts:
        grid.add_row("-", plain(text))
    return grid


def tables(
    header: Sequence[str], sections: Sequence[Sequence[Sequence[Cell]]], width: int, left: int = 1
) -> list[RenderableType]:
    """One table, or as many as fit the width, each repeating the first column.

    The first `left` columns are text, which may wrap. The others are numbers, which never do.
    """
    rows = [header, *(row for section in sections for row in section)]
    needs = [
        max(cell_len(printable(text_of(row[n]))) for row in rows) + 1 for n in range(len(header))
    ]
    room = width + 1 - min(needs[0], width // 2)
    groups: list[list[int]] = [list(range(1, left))]
    for column in range(left, len(header)):
        numbers = [each for each in groups[-1] if each >= left]
        if numbers and sum(needs[each] for each in [*numbers, column]) > room:
            groups.append([])
        groups[-1].append(column)
    # Two spaces between columns where there is room for them.
    padding = int((len(groups) == 1 and sum(needs) + len(needs) <= width) or left > 1)
    built: list[RenderableType] = []
    for group in groups:
        table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
        table.padding = (0, 0, 0, padding)
        for column in [0, *group]:
            is_text = column < left
            table.add_column(
                plain(header[column]),
                justify="left" if is_text else "right",
                no_wrap=not is_text,
                overflow="fold",
            )
        for section in sections:
            for row in section:
                table.add_row(*(plain(text_of(row[column])) for column in [0, *group]))
            table.add_section()
        built += [table, Text()]
    return built


def document_blocks(document: Document, width: int) -> Iterator[RenderableType]:
    """A document's brief, and then its verdict."""
    for section in document.brief:
        if section.text:
            yield plain(f"{section.text}\n")
        caption = ""
        for sheet in section.sheets:
            yield plain(sheet.title, "bold")
            # Tables of one kind in a row share their caption.
            yield plain("" if sheet.caption == caption else f"{sheet.caption}\n")
            caption = sheet.caption
            yield from tables(sheet.header, sheet.sections, width, sheet.text_columns)
        if section.points:
            yield from (plain(section.title, "bold"), bullets(section.points), plain(""))
    verdict = document.verdict
    yield plain("Verdict", "bold")
    if verdict.is_list:
        yield bullets(verdict.paragraphs)
        return
    if verdict.has_points:
        for finding in verdict.findings:
            yield from (plain(f"\n{finding.sentences[0]}"), bullets(finding.sentences[1:]))
        return
    calls = verdict.code.splitlines()
    for line in str(verdict).splitlines():
        # A call that was broken across lines could not be copied and run.
        yield Segments([Segment(printable(line)), Segment.line()]) if line in calls else plain(line)
