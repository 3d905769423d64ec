"""Writes the pages of the reference from the code, each as blocks of Markdown."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from sphinx.pycode import ModuleAnalyzer
from typer import Context
from typer.main import get_command

import whycheck
from whycheck import explainers
from whycheck.cli import app
from whycheck.explainers import peers
from whycheck.explainers.base import Method
from whycheck.explainers.registry import METHODS
from whycheck.reading import gold
from whycheck.reading.options import ReadOptions
from whycheck.runs import store
from whycheck.studies import STUDIES
from whycheck.studies.catalogue import listings

_PROGRAM = get_command(app)
_FIRST = ["explain", "Explainer", "reasons", "reason_codes", "depends", "review", "verify", "audit"]


def python() -> Iterator[str]:
    yield f"```{{eval-rst}}\n{_details(whycheck)}\n```"
    others = sorted(set(whycheck.__all__) - {*_FIRST, "stats"}, key=lambda n: (n[0].isupper(), n))
    for name in [*_FIRST, *others, *(f"stats.{name}" for name in whycheck.stats.__all__)]:
        found = getattr(whycheck, name, None)
        directive = f".. autofunction:: whycheck.{name}"
        if inspect.isclass(found):
            # Results and errors are not made by users, so their constructors are left out.
            signature = "" if "Args:" in found.__doc__ else "()"
            directive = f".. autoclass:: whycheck.{name}{signature}\n   :members:"
        yield f"## {name}\n\n```{{eval-rst}}\n{directive}\n```"


def commands() -> Iterator[str]:
    by_name = _PROGRAM.commands
    reading = [each for each in by_name["inspect"].params if _is_for_reading(each)]
    for name, command in by_name.items():
        own = [each for each in command.params if not _is_for_reading(each)]
        arguments = [each.metavar for each in own if each.param_type_name == "argument"]
        yield f"## {name}\n\n```text\n{' '.join(['whycheck', name, *arguments])}\n```"
        yield _coded(inspect.cleandoc(command.help))
        if own:
            yield _flags(own)
        if len(own) < len(command.params):
            yield "It also takes the [reading flags](#reading-flags)."
    yield "## Reading flags\n\nEach overrides a guess about [a table](../tables.md)."
    yield _flags(reading)


def _is_for_reading(parameter: Any) -> bool:
    return parameter.name.startswith(f"{ReadOptions.study}_")


def _flags(parameters: Iterable[Any]) -> str:
    rows = []
    for each in parameters:
        names, text = each.get_help_record(Context(_PROGRAM))
        names = each.metavar if each.param_type_name == "argument" else names
        meaning, _, default = text.partition("  [")
        default = default.partition("]")[0].removeprefix("default: ")
        default = "" if "<=" in default else default  # A range of numbers is no default.
        rows.append([f"`{names}`", _coded(meaning), _coded(default)])
    return _table(["Flag", "Meaning", "Default"], rows)


def _coded(text: str) -> str:
    """Set the flags and quoted examples of a help text as code."""
    return re.sub(r"(?<![\w`])(--[a-z-]+|'\S[^']*')(?![\w`])", r"`\1`", text)


def catalogue() -> Iterator[str]:
    yield "## Explainers"
    yield _details(explainers)
    for name, method in METHODS.items():
        yield f"### {name}\n\n{inspect.cleandoc(method.__doc__ or '')}"
        settings = [
            [f"`{setting}`", f"`{field.default}`", _about_setting(method, setting)]
            for setting, field in method.model_fields.items()
        ]
        if settings:
            yield _table(["Setting", "Default", "Meaning"], settings)
    yield "## Other libraries' explainers"
    yield _details(peers)
    for name, text in peers.DESCRIPTIONS.items():
        yield f"### `{name}`\n\n{inspect.cleandoc(text or '')}"
    for title, header, rows, note in listings():
        yield f"## {title}\n\n{note}"
        yield _table(header, [[f"`{name}`" if name else "", *rest] for name, *rest in rows])


def _about_setting(method: type, setting: str) -> str:
    """Find the string below a setting, in its class or the nearest base that has one."""
    for kind in method.__mro__[: method.__mro__.index(Method)]:
        documented = ModuleAnalyzer.for_module(kind.__module__).find_attr_docs()
        if lines := documented.get((kind.__name__, setting)):
            return " ".join(lines).strip()
    return "See [above](#explainers)."


def formats() -> Iterator[str]:
    modules = {"The run folder": store}
    modules |= {study: import_module(f"whycheck.studies.{study}") for study in STUDIES}
    for title, module in (modules | {"Gold and attribution files": gold}).items():
        yield f"## {title}"
        yield _details(module)


def _details(module: ModuleType) -> str:
    """Return a module's docstring without its summary line."""
    return inspect.cleandoc(module.__doc__ or "").partition("\n\n")[2]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[title.capitalize() for title in header], ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


GENERATED: dict[str, Callable[[], Iterator[str]]] = {
    page.__name__: page for page in (python, commands, catalogue, formats)
}
