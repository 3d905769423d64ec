"""Reads Weka's ARFF format, with dense or sparse rows."""

import re
from collections.abc import Iterator

import pandas as pd

from whycheck._errors import InputError, counted, shortened
from whycheck.plugins.specs import unused_label
from whycheck.reading.grid import Declared, Grid, check_names, check_size
from whycheck.reading.levels import MISSING

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf"""[ ]*+({_QUOTED}|(?!['"])[^,\t]*+)[ ]*+(?:,\s*|\t\s*,?\s*|$)""")
_SPARSE_CELL = re.compile(rf"""\s*+(\d{{1,9}})\s++({_QUOTED}|(?!['"])[^,]++)\s*+(?:,|$)""")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_AMOUNT = r"(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d+)?"
_WEIGHT = re.compile(rf"(?:,\s*+|(?<=\S)\s++|(?<=\}}))\{{\s*+({_AMOUNT})\s*+\}}$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_BY = "the ARFF header"


def is_arff(text: str) -> bool:
    start = r"(?:\s++|%[^\r\n]*+)*+@(?:relation|attribute)\s"
    return bool(re.match(start, text, re.IGNORECASE))


def read_arff(text: str, source: str) -> Grid:
    lines = _lines(text)
    names, declared, zeros, rows, weights, numbers = [], [], [], [], [], []
    number = 0
    try:
        for number, line in lines:  # noqa: B007
            if line.lower().startswith("@data"):
                break
            if not line.lower().startswith("@relation"):
                name, kind, zero = _attribute(line)
                zeros.append(zero)
                names.append(name)
                declared.append(kind)
        data = list(lines)
        check_size(source, len(data), len(names))
        for number, line in data:
            weight = _WEIGHT.search(line) if line.endswith("}") else None
            weights.append(weight[1] if weight else "1")
            line = line[: weight.start()] if weight else line
            rows.append(_sparse(line, zeros) if line.startswith("{") else _dense(line, len(names)))
            numbers.append(number)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source}, line {number} {error}") from None
    if not rows or not names:
        raise InputError(f"{source} needs @attribute lines, then @data, then at least one row.")
    check_names(names, source)
    columns, kinds = {}, {}
    for name, kind, cells in zip(names, declared, zip(*rows, strict=True), strict=True):
        texts = () if kind else tuple(sorted(set(filter(None, cells))))
        if any(text in MISSING or text != text.strip() for text in texts):
            # A string is taken as it is written, which elsewhere holds only for a declared level.
            kind = Declared("nominal", _BY, texts)
        missing = "" if kind and "?" in kind.levels else "?"
        columns[name] = [missing if cell is None else cell for cell in cells]
        kinds[name] = kind
    weights_name = None
    if len(set(map(float, weights))) > 1:
        weights_name = unused_label("weight", names)
        columns[weights_name], kinds[weights_name] = weights, Declared("numeric", _BY)
    return Grid(
        source,
        pd.DataFrame(columns, index=numbers, dtype=object),
        declared={name: kind for name, kind in kinds.items() if kind},
        # By Weka's convention.
        target=names[-1],
        decimal=".",
        marks_missing=True,
        weights=weights_name,
    )


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if "%" in line:
            line = _BEFORE_COMMENT.match(line)[0]  # type: ignore[index]
        if line := line.strip():
            yield number, line


def _attribute(line: str) -> tuple[str, Declared | None, str | None]:
    """Read an attribute's name and kind, and the value that it has where a sparse row omits it."""
    found = _ATTRIBUTE.fullmatch(line)
    if not found:
        raise ValueError(f"should be an @attribute or @data line, but is `{shortened(line)}`.")
    name, kind = (_unquoted(found[1]) or found[1]).strip(), found[2]
    if kind.startswith("{") and kind.endswith("}"):
        cells = _cells(kind[1:-1].strip())
        return name, Declared("nominal", _BY, tuple(dict.fromkeys(filter(None, cells)))), cells[0]
    if re.match(r"(numeric|real|integer)\b", kind, re.IGNORECASE):
        return name, Declared("numeric", _BY), "0"
    if re.match(r"(string|date)\b", kind, re.IGNORECASE):
        # Weka omits the first string that it stored, which the file then holds nowhere.
        return name, None, None
    raise ValueError(
        f"gives `{shortened(name)}` the type `{shortened(kind)}`. "
        "Use numeric, string, date, or levels such as {a,b} on one line."
    )


def _dense(line: str, width: int) -> list[str | None]:
    cells = _cells(line)
    if len(cells) == 1 < width:
        cells = [_unquoted(cell) for cell in re.findall(rf"{_QUOTED}|\S+", line)]
    if len(cells) != width:
        raise ValueError(
            f"has {counted(len(cells), 'cell')}, but the header declares {width}. "
            "Look for a missing cell, or a comma in an unquoted cell."
        )
    return cells


def _cells(line: str) -> list[str | None]:
    if not re.search(r"['\"\t]", line):
        cells = map(str.strip, line.removesuffix(",").split(","))
        return [None if cell == "?" else cell for cell in cells]
    return [_unquoted(found[1]) for found in _matches(_CELL, line)]


def _sparse(line: str, zeros: list[str | None]) -> list[str | None]:
    if not line.endswith("}"):
        raise ValueError("lacks its closing brace. The file may have been cut short.")
    row = list(zeros)
    for found in _matches(_SPARSE_CELL, line[1:-1].strip()):
        if int(found[1]) >= len(row):
            raise ValueError(f"sets attribute {found[1]}, but they run from 0 to {len(row) - 1}.")
        row[int(found[1])] = _unquoted(found[2])
    return row


def _matches(pattern: re.Pattern[str], line: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(line):
        found = pattern.match(line, position)
        if not found:
            raise ValueError(
                f"cannot be read from `{shortened(line[position:], 30)}` on. "
                "Look for a missing comma or quotation mark."
            )
        yield found
        position = found.end()


def _unquoted(cell: str) -> str | None:
    """A cell's value, or None for a bare `?`. Whatever stands in quotes is kept as it is."""
    if cell.startswith(("'", '"')):
        return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), cell[1:-1])
    return None if cell.strip() == "?" else cell.strip()
