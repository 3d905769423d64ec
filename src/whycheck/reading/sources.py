"""Opens a file, a DataFrame or a named data set, and tells its format by its content."""

import bz2
import gzip
import io
import lzma
import re
import unicodedata
import zipfile
import zlib
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib import import_module
from itertools import islice
from math import inf
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from whycheck._errors import InputError, listed, require_package, shortened
from whycheck.reading.arff import is_arff, read_arff
from whycheck.reading.delimited import DelimitedText
from whycheck.reading.grid import (
    GIVEN,
    Decision,
    Declared,
    Grid,
    IsHeader,
    check_names,
    check_size,
    numbered_names,
    without_saved_index,
)
from whycheck.reading.layout import Lines, find_header
from whycheck.reading.options import KINDS, ReadOptions
from whycheck.reading.workbook import read_sheet
from whycheck.tables.embedded import EMBEDDED

Origin = str | PathLike[str] | pd.DataFrame
MAX_BYTES = 200 * 2**20
_ZIP = b"PK\x03\x04"

_PACKERS = {rb"\x1f\x8b": gzip, rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2, rb"\xfd7zXZ\0": lzma}
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)
_OTHER_FORMATS = {
    "an old or password-protected spreadsheet": r"\xd0\xcf\x11\xe0",
    "a NumPy array": r"\x93NUMPY",
    "a PDF document": "%PDF-",
    "a Stata file": r"<stata_dta>|[f-s][\x01\x02]\x01\0",
    "an SPSS file": r"\$FL[23]@",
    "a SAS file": r"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "a Feather or Arrow file": r"ARROW1\0|FEA1\0",
    "an R data file": r"(RDX[23]\n)?X\n\0\0\0",
    "an HDF5 file": r"\x89HDF",
    "an SQLite database": r"SQLite format 3\0",
    "a pickle": r"\x80[\x02-\x05]",
    "a tar archive": r"(?s:.{257})ustar(\0|  \0)",
    "a Zstandard archive": r"\x28\xb5\x2f\xfd",
    "a 7z archive": r"7z\xbc\xaf",
    "a RAR archive": r"Rar!\x1a",
    "a Unix .Z archive": r"\x1f\x9d",
    "an XML or HTML document": r"(?i:\s*+<(\?xml|!doctype|html|table)\b)",
    "JSON or JSON Lines": r'\s*+[\[{]\s*+(?>[\[{]|".*?"\s*[:,]|[-\d.]++,.*]\s*\[)(?s:.*)[]}]\s*\Z',
}
"""How each starts, as a regular expression."""
EARLIER = "an earlier reading"
SCHEMA = "whycheck"
"""The key in `DataFrame.attrs` that holds what dtypes cannot: the target and each kind."""
_CHARSETS = {
    "utf_8": ("UTF-8", "it is valid UTF-8"),
    "utf_16": ("UTF-16", "its byte order mark"),
    "utf_32": ("UTF-32", "its byte order mark"),
    "cp1252": ("Windows-1252", "it is not valid UTF-8"),
}
# A table is not prose, so the library is kept from judging how much its text looks like it.
# By that measure, a valid UTF-8 column of amounts in rupees is Windows-1252.
_NOT_PROSE: dict[str, Any] = {"chunk_size": 1, "threshold": inf, "preemptive_behaviour": False}
_GARBLED = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]"  # UTF-8, as in KÃ¶ln
    rb"|[\xa1-\xff]{4}|[\xc0-\xdf][\xe0-\xff]{2}"  # Another script, as in Ìîñêâà
    rb"|[\xa3\xa5\xb1\xb3\xb6\xb9\xbc\xbe][a-z\xe0-\xff]{2}"  # A sign for a letter, as in £ód¼
)
"""Bytes that would be no Western word in Windows-1252."""


@dataclass(frozen=True, eq=False)
class Source:
    """A source that is held in memory, so that it can be looked at before it is read."""

    name: str
    options: ReadOptions
    content: Grid | Lines | DelimitedText
    """A grid if the format says where its names and rows are. Otherwise they must be found."""
    decisions: tuple[Decision, ...] = ()
    notices: tuple[str, ...] = ()

    def grid(self, is_header: IsHeader | None = None) -> Grid:
        """The table's cells. The header is the line that `is_header` accepts, or else a guess."""
        content = self.content
        if isinstance(content, DelimitedText):
            content = content.lines(is_header)
        if isinstance(content, Lines):
            content = content.find_table(is_header)
        return content.after(*self.decisions, notices=self.notices)

    def has_column(self, name: str) -> bool:
        """Whether a header has this name, in any letter case. Only the first lines are read."""

        def is_header(cells: list[str]) -> bool:
            return sum(map(bool, cells)) > 1 and name.casefold() in map(str.casefold, cells)

        content = self.content
        if isinstance(content, Grid):
            return is_header(list(content.cells.columns))
        if self.options.names:
            return is_header(list(self.options.names))
        if isinstance(content, DelimitedText):
            content = content.lines(is_header, only_first=True)
        return find_header(content.records, self.options, is_header) is not None


def frame_library(table: Any) -> str:
    """`polars` or `pyarrow` for a table of theirs, found without importing them; or else empty."""
    library, kind = type(table).__module__.partition(".")[0], type(table).__name__
    is_table = kind in ("DataFrame", "LazyFrame", "Table", "RecordBatch")
    return library if is_table and library in ("polars", "pyarrow") else ""


def as_pandas(table: Any) -> Any:
    """A polars frame or an Arrow table as a pandas DataFrame. Anything else is left as it is."""
    if not (library := frame_library(table)):
        return table
    require_package("pyarrow", "a polars frame")
    if library == "polars":
        return table.lazy().collect().to_pandas()
    arrow = import_module("pyarrow")
    for place, field in enumerate(table.schema):
        # polars numbers its categories without a sign, which older pyarrow cannot convert.
        if arrow.types.is_dictionary(kind := field.type):
            signed = arrow.dictionary(arrow.int32(), kind.value_type, kind.ordered)
            table = table.set_column(place, field.name, table.column(place).cast(signed))
    return table.to_pandas()


def open_source(origin: Origin | Source, options: ReadOptions) -> Source:
    """Open a path, a name or a DataFrame. A source that is already open keeps its options."""
    if isinstance(origin, Source):
        return origin
    if isinstance(origin := as_pandas(origin), pd.DataFrame):
        return _self_describing("data", options, _frame_grid(origin, "the DataFrame"), "DataFrame")
    if not isinstance(origin, str | PathLike):
        raise InputError(f"a table must be a path or a DataFrame, not {type(origin).__name__}.")
    try:
        path = Path(origin).expanduser()
        absent = not path.exists() or path.is_dir()
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot read {str(origin)[:200]}: {type(error).__name__}.") from None
    if not absent:
        return _open_file(path, options)
    if str(path).lower().startswith("openml:"):
        name, grid = _fetch_openml(str(path))
        return _self_describing(name, options, grid, "OpenML data set")
    if embedded := EMBEDDED.get(str(path)):
        grid = _frame_grid(embedded.load(), str(path))
        grid = replace(grid, target=embedded.target, notices=embedded.notices)
        return _self_describing(str(path), options, grid, "embedded data set", embedded.description)
    raise _not_found(path)


def stored_array(path: Path) -> NDArray[Any] | None:
    """The array in a `.npy` file, or None if the path names anything else."""
    if not path.is_file() or not (content := _unpacked(path)).startswith(b"\x93NUMPY"):
        return None
    try:
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
    except (*_DAMAGE, MemoryError, SyntaxError, TokenError):
        raise InputError(
            f"{path.name} is damaged, or holds pickled objects, which whycheck does not load. "
            "Save one array of numbers, with numpy.save."
        ) from None


def _open_file(path: Path, options: ReadOptions) -> Source:
    content, source = _unpacked(path), path.name
    name = Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", source, flags=re.IGNORECASE)).stem
    if re.match(rb"PAR1[^ -~\s]", content):
        return _self_describing(name, options, _read_parquet(content, source), "Parquet")
    if content.startswith(_ZIP):
        _refuse_options(options, ("separator", "charset"), source)
        lines = read_sheet(content, source, options)
        return Source(name, options, lines, (Decision("format", "xlsx", ""),))
    # Binary formats are told before decoding, and text formats after it.
    _refuse_other_formats(content.decode("latin-1"), source)
    text, charset, notices = _decoded(content, source, options.charset)
    _refuse_other_formats(text, source)
    if is_arff(text):
        grid = read_arff(text, source).after(charset, notices=notices)
        return _self_describing(name, options, grid, "ARFF")
    _refuse_options(options, ("sheet",), source)
    decisions = Decision("format", "delimited text", ""), charset
    return Source(name, options, DelimitedText(text, source, options), decisions, notices)


def _refuse_other_formats(start: str, source: str) -> None:
    for kind, pattern in _OTHER_FORMATS.items():
        if re.match(pattern, start):
            remedy = "Unpack it first." if "archive" in kind else "Save it as CSV or .xlsx."
            raise InputError(f"{source} is {kind}, which whycheck does not read. {remedy}")


def _not_found(path: Path) -> InputError:
    if path.is_dir():
        return InputError(f"{path} is a folder. Name a file in it.")
    if re.match(r"(https?|ftp|s3|gs):", str(path)):
        return InputError("whycheck does not fetch addresses. Download the file, and name that.")
    try:
        beside = {each.name: str(each) for each in path.parent.iterdir() if each.is_file()}
    except (OSError, ValueError):
        beside = {}
    beside |= {name: name for name in EMBEDDED if len(path.parts) == 1}
    near = get_close_matches(path.name, beside, n=1, cutoff=0.7)
    hint = f" Did you mean `{beside[near[0]]}`?" if near else ""
    if not near and len(path.parts) == 1 and not path.suffix:
        hint = f" The embedded data sets are {listed(EMBEDDED)}."
    return InputError(f"cannot read {path}: No such file or directory.{hint}")


def _refuse_options(options: ReadOptions, names: tuple[str, ...], source: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise InputError(f"--{name} does not apply to the format of {source}. Leave it out.")


def _self_describing(
    name: str, options: ReadOptions, grid: Grid, form: str, why: str = ""
) -> Source:
    """The source for a format that says where its names and rows are."""
    unused = ("header", "skip", "separator", "sheet", "charset" if grid.typed else "decimal")
    _refuse_options(options, unused, grid.source)
    if options.names:
        grid = grid.renamed(options.names)
    grid = replace(grid, decimal=grid.decimal or options.decimal)
    return Source(name, options, grid, (Decision("format", form, why),))


def _unpacked(path: Path) -> bytes:
    """A file's bytes, after one layer of compression. A workbook stays the archive that it is."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    _check_bytes(len(content), path.name)
    try:
        for signature, packer in _PACKERS.items():
            if re.match(signature, content):
                if packer is lzma:  # xz allows zeros after a stream, but Python stops at them.
                    content = re.sub(rb"YZ(?:\0{4})++(?=\xfd7zXZ|\Z)", b"YZ", content)
                content = packer.open(io.BytesIO(content)).read(MAX_BYTES + 1)
                _check_bytes(len(content), f"{path.name}, once unpacked,")
                break
        return _unzipped(content, path.name) if content.startswith(_ZIP) else content
    except InputError:
        raise
    except (*_DAMAGE, zipfile.BadZipFile):
        kind = "spreadsheet or zip archive" if content.startswith(_ZIP) else "compressed file"
        raise InputError(
            f"{path.name} is a {kind} that is damaged, cut short or locked. Save it again."
        ) from None


def _check_bytes(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES >> 20} MB. Use a part.")


def _unzipped(content: bytes, source: str) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        _check_bytes(size, f"{source}, once unpacked,")
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if "[Content_Types].xml" in names:
            return content
        names = [name for name in names if not name.startswith("__MACOSX/")]
        if "mimetype" in names:
            raise InputError(f"{source} is an OpenDocument file. Save it as .xlsx or CSV.")
        if len(names) != 1:
            raise InputError(f"{source} holds {listed(names)}. Unpack it, and name one file.")
        with archive.open(names[0]) as member:
            content = member.read(MAX_BYTES)
    if content.startswith(_ZIP):
        raise InputError(f"{source} holds another archive or a workbook. Unpack it first.")
    return content


def _decoded(
    content: bytes, source: str, charset: str | None
) -> tuple[str, Decision, tuple[str, ...]]:
    """The text of a file, in `charset` or else in one of `_CHARSETS`, and any notice."""
    try:
        if charset:
            text, used = content.decode(charset), charset
        else:
            match = from_bytes(content, 1, cp_isolation=[*_CHARSETS], **_NOT_PROSE).best()
            text, used = ("", "") if match is None else (str(match), match.encoding)
    except UnicodeError:
        text, used = "", ""
    except (LookupError, ValueError):
        raise InputError(
            f"`{charset}` is not a known text encoding. Give one such as utf-8 or cp1252."
        ) from None
    if not used or 10 * text.count("\0") > len(text):
        why = "" if used or charset else f" ({_first_fault(content)})"
        raise InputError(
            f"{source} is not text in {charset or 'a known encoding'}{why}. "
            "Save it as CSV in UTF-8, or name its encoding with --charset."
        )
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{source}, line {line} has a NUL character, so is not text. Remove it.")
    name, reason = (charset, GIVEN) if charset else _CHARSETS[used]
    # Joined files have a byte order mark in the middle too, and macOS splits accents off.
    text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
    decision = Decision("text encoding", name, reason, "--charset")
    if charset or used != "cp1252":
        return text, decision, ()
    if garbled := _GARBLED.search(content):
        around = content[max(0, garbled.start() - 8) : garbled.end() + 8].decode("cp1252")
        raise InputError(
            f"{source} is not Unicode text ({_first_fault(content)}), and Windows-1252 gives "
            f"`{' '.join(around.split())}`. Save it in UTF-8, or name its encoding with "
            "--charset, such as cp1250, cp1251, gbk or cp1252."
        )
    words = islice(re.finditer(r"[a-zA-Z]{0,20}+[^\0-\x7f][\w\x80-\uffff]*", text), 99)
    shown = listed([*dict.fromkeys(word[0] for word in words)][:3])
    notice = (
        f"{source} is not Unicode text, and is read as Windows-1252, which gives words such as "
        f"{shown}. --charset names another encoding."
    )
    return text, decision, (notice,)


def _first_fault(content: bytes) -> str:
    """Names the first line that is not UTF-8, since one stray byte may be all that is wrong."""
    line = len(re.split(r"\r\n?|\n", content.decode("utf-8", "replace").partition("\ufffd")[0]))
    return f"line {line} is not valid UTF-8"


def _frame_grid(frame: pd.DataFrame, source: str) -> Grid:
    """A DataFrame as a grid, with the kinds and target that an earlier reading left on it."""
    names = [
        "_".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    if names == [str(number) for number in range(len(names))] and frame.columns.dtype.kind == "i":
        names = numbered_names(len(names))
    cells, saved_index = without_saved_index(frame.set_axis(names, axis=1).reset_index(drop=True))
    check_names(list(cells.columns), source)
    schema = frame.attrs.get(SCHEMA)
    schema = schema if isinstance(schema, dict) else {}
    declared = {
        name: Declared(kind, EARLIER)
        for name, kind in schema.get("kinds", {}).items()
        if kind in KINDS and name in cells and _can_hold(cells[name], kind)
    }
    for name in cells.columns:
        is_text = pd.api.types.infer_dtype(cells[name]) == "string"
        texts = cells[name].dropna().unique() if is_text else ()
        # Someone has made these digits text on purpose.
        if len(texts) and all(map(str.isdigit, texts)):
            declared[name] = Declared("nominal", "its text dtype")
    target = schema.get("target") if schema.get("target") in cells else None
    grid = Grid(source, cells, "row", saved_index, declared=declared, target=target)
    return replace(grid, typed=True, marks_missing=True)


def _can_hold(column: pd.Series, kind: str) -> bool:
    """Whether a column's dtype still fits the kind that an earlier reading gave it."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind in {"numeric": "iuf", "boolean": "b"}.get(kind, "")
    if column.dtype.ordered:
        return kind == "ordered"
    return kind == "nominal" or (kind == "boolean" and len(column.cat.categories) == 2)


def _read_parquet(content: bytes, source: str) -> Grid:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError(
            f"{source} is a Parquet file, which needs pyarrow: pip install pyarrow."
        ) from None
    try:
        shape = parquet.read_metadata(io.BytesIO(content))
        check_size(source, shape.num_rows, shape.num_columns)
        sizes = (shape.row_group(n).total_byte_size for n in range(shape.num_row_groups))
        _check_bytes(sum(sizes), f"{source}, once unpacked,")
        frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow")
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{source} is a damaged Parquet file. Save it again.") from error
    # As in a CSV file, an index with a name is a column, and one without is a saved index.
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    grid = _frame_grid(frame, source)
    if frame.index.equals(pd.RangeIndex(len(frame))):
        return grid
    return replace(grid, saved_index=[str(label) for label in frame.index])


def _fetch_openml(source: str) -> tuple[str, Grid]:
    """An OpenML data set's name and cells. scikit-learn downloads it once, and keeps it."""
    from sklearn import datasets

    number = source.partition(":")[2]
    if not re.fullmatch(r"[0-9]{1,9}", number):
        raise InputError(f"`{source}` needs a data set's number from openml.org, as in openml:13.")
    try:
        found: Any = datasets.fetch_openml(data_id=int(number), as_frame=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot fetch {source}: {shortened(str(error), 200).rstrip('.')}. "
            "Check the number and the connection, or download its ARFF file and name that."
        ) from error
    grid = _frame_grid(found.frame, source)
    # These categories are an ARFF header's, so they may have an order that pandas does not know.
    declared = {
        str(name): Declared(
            "nominal", "OpenML", tuple(map(str, column.cat.categories.drop("?", errors="ignore")))
        )
        for name, column in grid.cells.items()
        if isinstance(column.dtype, pd.CategoricalDtype)
    }
    targets = list(found.target_names)
    return str(found.details.get("name", source)), replace(
        grid,
        cells=grid.cells.astype(dict.fromkeys(declared, object)),
        declared=declared,
        target=targets[0] if len(targets) == 1 else None,
    )
