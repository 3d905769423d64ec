"""Makes a command's flags from settings, and reads the same settings from a file."""

import re
import tomllib
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typer import Argument, Option

from whycheck._errors import InputError, joined
from whycheck._settings import Flag, Settings
from whycheck.reading.options import ReadOptions

Config = Annotated[
    Path | None,
    Option(metavar="FILE.toml", help="Settings, which flags override. Paths are relative to it."),
]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Command = Callable[..., None]


def with_flags(
    kind: type[Settings], *names: str, reading: bool = True
) -> Callable[[Command], Command]:
    """Puts these settings' flags in place of a command's parameter `flags`.

    That parameter receives the ones that were given, and under `read` those for reading a table.
    """
    own = {name: kind.flags_by_name()[name] for name in names}
    of_reading = ReadOptions.flags_by_name() if reading else {}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            flags = _given(kind, own, arguments)
            if reading:
                flags["read"] = _given(ReadOptions, of_reading, arguments)
            command(**arguments, flags=flags)

        parameters = []
        for name, parameter in signature(command).parameters.items():
            if name == "flags":
                parameters += [_parameter(kind, *each) for each in own.items()]
            else:
                parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
        parameters += [_parameter(ReadOptions, *each) for each in of_reading.items()]
        vars(run)["__signature__"] = signature(command).replace(parameters=parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _parameter(kind: type[Settings], name: str, flag: Flag) -> Parameter:
    """A setting's flag. It is None unless given, so that a settings file has its say."""
    default = kind.default_text(name) if flag.default == "" else flag.default
    text = f"{flag.help}  [default: {default}]" if default else flag.help
    shown: dict[str, Any] = {"metavar": flag.metavar or None, "help": text, "show_default": False}
    info = (
        Argument(**shown)
        if flag.positional
        else Option(flag.name or f"--{name.replace('_', '-')}", **shown)
    )
    takes = _type_of(kind.annotations()[name], flag) | None
    return Parameter(
        _key(kind, name), Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[takes, info]
    )


def _key(kind: type[Settings], name: str) -> str:
    """A study's setting may have the name of an option for reading."""
    return f"{kind.study}_{name}"


def _type_of(annotation: Any, flag: Flag) -> Any:
    """What the command line parses a setting as. Its settings check the rest."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _type_of(arguments[0], flag)
    if origin in (list, tuple, dict):
        return list[str]
    if origin is Literal and not flag.metavar:
        return StrEnum("Choice", arguments)
    if flag.path in ("folder", "table"):
        return Path
    return annotation if annotation in (int, float, bool) else str


def _given(
    kind: type[Settings], flags: Mapping[str, Flag], arguments: dict[str, Any]
) -> dict[str, Any]:
    """Takes these flags out of the arguments."""
    given = {}
    for name, flag in flags.items():
        value = arguments.pop(_key(kind, name))
        if isinstance(value, StrEnum):
            given[name] = value.value
        elif value not in (None, []):
            given[name] = flag.parse(value) if flag.parse else value
    return given


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid TOML in UTF-8: {error}.") from None


def over_config(kind: type[Settings], flags: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """A file's settings, overridden by the flags. `read` is merged by key."""
    if config is None:
        return flags
    given = {name.replace("-", "_"): value for name, value in read_toml(config).items()}
    for name, flag in kind.flags_by_name().items():
        if flag.path and name in given:
            given[name] = _beside(config.parent, given[name], flag)
    if isinstance(given.get("read"), dict):
        flags = flags | {"read": given["read"] | flags.get("read", {})}
    return given | flags


def _beside(folder: Path, value: Any, flag: Flag) -> Any:
    """A path in a settings file is relative to that file. A name stays, unless a file has it."""
    from whycheck.tables.embedded import EMBEDDED

    if isinstance(value, list) and flag.path == "table":
        return [_beside(folder, each, flag) for each in value]
    if not isinstance(value, str):
        return value
    path = folder / Path(value).expanduser()
    if flag.path == "model":
        return str(path) if path.is_file() else value
    is_name = flag.path == "table" and (value in EMBEDDED or value.startswith("openml:"))
    return value if is_name and not path.is_file() else path


def check_destination(flag: str, path: Path, *suffixes: str) -> None:
    """Refuse a file that could not be written, before any work is done for it."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{flag} takes a {joined(suffixes, 'or')} file, not {path.name}.")
    if not path.parent.is_dir():
        raise InputError(f"cannot write to {path}: there is no folder {path.parent}.")


def row_positions(text: str, count: int) -> list[int]:
    """The rows that `--rows` names, among that many."""
    if text == "all":
        return list(range(count))
    positions: list[int] = []
    for piece in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,12})(?:-([0-9]{1,12}))?\s*", piece)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"cannot read --rows `{text}`. Write it as 0,5,10-19 or `all`.")
        if (last := int(match[2] or match[1])) >= count:
            raise InputError(f"there is no row {last}. The rows run from 0 to {count - 1}.")
        positions += range(int(match[1]), last + 1)
    return list(dict.fromkeys(positions))
