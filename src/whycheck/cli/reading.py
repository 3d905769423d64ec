"""The flags of every command that reads a table."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Option

from whycheck._errors import InputError


def _one(metavar: str, text: str, kind: type = str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


def _many(metavar: str, text: str) -> Any:
    return Annotated[list[str] | None, Option(metavar=metavar, help=text)]


def _switch(flags: str, text: str) -> Any:
    return Annotated[bool | None, Option(flags, help=text, show_default=False)]


_FLAGS = {
    "target": _one("COL", "The column to predict."),
    "header": _switch("--header/--no-header", "Whether the first line names the columns."),
    "names": _many("NAME,...", "A name for every column."),
    "skip": _one("N", "Lines to skip above the table.", int),
    "separator": _one("MARK", "One character, or `tab` or `space`."),
    "charset": _one("NAME", "The text encoding, such as cp1250."),
    "decimal": _one(".|,", "The decimal mark."),
    "sheet": _one("NAME", "The sheet of a workbook."),
    "na": _many("TEXT,...", "What means missing, besides an empty cell.  [default: ?,nan]"),
    "nominal": _many("COL,...", "Columns of categories with no order."),
    "ordered": _many("COL[=LOW,...]", "A column of ordered categories. May be repeated."),
    "boolean": _many("COL,...", "Columns of two levels, false and true."),
    "numeric": _many("COL,...", "Columns of quantities."),
    "id": _many("COL,...", "Columns that identify rows, which are left out."),
    "drop": _many("COL,...", "Other columns to leave out."),
    "keep_case": _switch("--keep-case/--merge-case", "Whether `Yes` and `yes` are two levels."),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the reading flags in place of the parameter `read`, which receives those given."""

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        given = {name: arguments.pop(name, None) for name in _FLAGS}
        read = {name: _parsed(name, value) for name, value in given.items() if value is not None}
        command(**arguments, read=read)

    own = [each for each in signature(command).parameters.values() if each.name != "read"]
    flags = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _FLAGS.items()
    ]
    vars(with_flags)["__signature__"] = signature(command).replace(parameters=[*own, *flags])
    with_flags.__annotations__ = {each.name: each.annotation for each in [*own, *flags]}
    return with_flags


def _parsed(name: str, value: Any) -> Any:
    if name != "ordered":
        return ",".join(value) if isinstance(value, list) else value
    orders: dict[str, str | None] = {}
    for text in value:
        column, has_levels, levels = (piece.strip() for piece in text.partition("="))
        if not column or (has_levels and not levels):
            raise InputError(f"cannot read --ordered `{text}`. Write it as COL=LOW,MIDDLE,HIGH.")
        orders |= {column: levels} if levels else dict.fromkeys(map(str.strip, column.split(",")))
    return orders
