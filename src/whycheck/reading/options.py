"""An override for every guess that reading makes."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from whycheck._errors import InputError
from whycheck._settings import Flag, Settings, Tidied, Within

Kind = Literal["nominal", "ordered", "boolean", "numeric", "id"]
KINDS: tuple[Kind, ...] = ("nominal", "ordered", "boolean", "numeric", "id")
SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}


def _text(value: Any) -> Any:
    """Columns, levels and sheets may be given as the numbers that name them."""
    return str(value) if isinstance(value, int | float) else value


def _texts(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    elif isinstance(value, Mapping) or not isinstance(value, Iterable):
        value = [value]
    return [
        each if each is None or isinstance(each, Mapping) else str(each).strip() for each in value
    ]


def _orders(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_text(name): () if order is None else order for name, order in value.items()}
    names = _texts(value)
    return dict.fromkeys(names, ()) if all(isinstance(name, str) for name in names) else value


def _separator(value: Any) -> Any:
    by_name = {name: mark for mark, name in SEPARATOR_NAMES.items()} | {"\\t": "\t"}
    return by_name.get(value.lower(), value) if isinstance(value, str) else value


_Text = Annotated[str, Tidied(_text)]
_Texts = Annotated[tuple[str, ...], Tidied(_texts)]


def _parse_orders(texts: list[str]) -> dict[str, str | None]:
    orders: dict[str, str | None] = {}
    for text in texts:
        column, has_levels, levels = (piece.strip() for piece in text.partition("="))
        if not column or (has_levels and not levels):
            raise InputError(f"cannot read --ordered `{text}`. Write it as COL=LOW,MIDDLE,HIGH.")
        orders |= {column: levels} if levels else dict.fromkeys(map(str.strip, column.split(",")))
    return orders


def _list(metavar: str, text: str, default: str = "") -> Flag:
    return Flag(metavar, text, default, parse=",".join)


class ReadOptions(Settings):
    """What is None or empty is guessed."""

    study: ClassVar[str] = "reading"

    target: Annotated[_Text | None, Flag("COL", "The column to predict.")] = None
    header: Annotated[
        bool | None,
        Flag("", "Whether the first line names the columns.", name="--header/--no-header"),
    ] = None
    names: Annotated[_Texts, _list("NAME,...", "A name for every column.")] = ()
    skip: Annotated[
        int | None,
        Within(ge=0),
        Flag("N", "Lines to skip above the table. No others are then left out."),
    ] = None
    separator: Annotated[
        str | None, Tidied(_separator), Flag("MARK", "One character, or `tab` or `space`.")
    ] = None
    charset: Annotated[str | None, Flag("NAME", "The text encoding, such as cp1250.")] = None
    decimal: Annotated[Literal[".", ","] | None, Flag(".|,", "The decimal mark.")] = None
    sheet: Annotated[_Text | None, Flag("NAME", "The sheet of a workbook.")] = None
    na: Annotated[
        _Texts | None,
        _list("TEXT,...", "What means missing, besides an empty cell.", "?,nan,NA,NULL"),
    ] = None
    nominal: Annotated[_Texts, _list("COL,...", "Columns of categories with no order.")] = ()
    ordered: Annotated[
        dict[str, _Texts],
        Tidied(_orders),
        Flag(
            "COL[=LOW,...]", "A column of ordered categories. May be repeated.", parse=_parse_orders
        ),
    ] = {}
    """Each column's levels from low to high, or none to take their natural order."""
    boolean: Annotated[_Texts, _list("COL,...", "Columns of two levels, false and true.")] = ()
    numeric: Annotated[_Texts, _list("COL,...", "Columns of quantities.")] = ()
    id: Annotated[_Texts, _list("COL,...", "Columns that identify rows, which are left out.")] = ()
    drop: Annotated[_Texts, _list("COL,...", "Other columns to leave out.")] = ()
    keep_case: Annotated[
        bool | None,
        Flag(
            "",
            "Whether `Yes`, `yes` and `NA` stay levels as spelled.",
            name="--keep-case/--merge-case",
        ),
    ] = None
    cells: Annotated[
        Literal["pandas", "inspect", "text", "float32"] | None,
        Flag("pandas|inspect|text|float32", "The reading for a saved model, where two remain."),
    ] = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        if not isinstance(given, Mapping):
            raise InputError("`read` must be a table of options, such as {'target': 'class'}.")
        return super().of({str(name).replace("-", "_"): value for name, value in given.items()})

    def check(self) -> None:
        if self.separator is not None and (
            len(self.separator) != 1 or self.separator in "\"'\\\r\n\0"
        ):
            raise InputError(
                f"the separator cannot be {self.separator!r}. Give one character that is not "
                "a quotation mark or backslash, or `tab`, or `space`."
            )

    def flags(self) -> list[str]:
        """As the command line would give them."""
        flags = []
        for name, value in self.changed().items():
            if name == "ordered":
                flags += [
                    f"--ordered={k}={','.join(v)}" if v else f"--ordered={k}"
                    for k, v in value.items()
                ]
            elif isinstance(value, bool):
                on, _, off = self.flags_by_name()[name].name.partition("/")
                flags.append(on if value else off)
            else:
                flags.append(f"--{name}={','.join(value) if isinstance(value, tuple) else value}")
        return flags

    def columns(self) -> list[str]:
        """Every column that the options refer to."""
        kinds = [name for kind in KINDS for name in getattr(self, kind)]
        return [*([self.target] if self.target else []), *kinds, *self.drop]
