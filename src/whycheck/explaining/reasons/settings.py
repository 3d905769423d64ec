"""The settings of `reasons` and `depends`."""

import re
from collections.abc import Mapping, Set
from typing import Annotated, Any, ClassVar, Literal

from whycheck._errors import InputError
from whycheck._settings import (
    BUDGET,
    GROUP,
    Flag,
    Settings,
    Texts,
    Threshold,
    Tidied,
    Within,
    names,
)

Question = Literal["sufficient", "changes", "flip_size"]


def _parse_only(texts: list[str]) -> dict[str, str]:
    only = {}
    for text in texts:
        # A level may hold `=`, so only a direction, before or after it, makes a comma a divider.
        for piece in re.split(r"(?:(?<==up)|(?<==down)),|,(?=[^=,]+=(?:up|down)(?:,|$))", text):
            name, _, allowed = (each.strip() for each in piece.partition("="))
            if not name or not allowed:
                raise InputError(
                    f"cannot read --only `{text}`. Write it as COL=up, COL=LOW..HIGH or COL=A,B."
                )
            if name in only:
                raise InputError(f"--only names `{name}` twice. Give it once.")
            only[name] = allowed
    return only


def _with_names_as_text(value: Any) -> Any:
    return (
        {str(name): each for name, each in value.items()} if isinstance(value, Mapping) else value
    )


def _as_sequence(value: Any) -> Any:
    return sorted(value, key=str) if isinstance(value, Set) else value


class DependsSettings(Settings):
    study: ClassVar[str] = "depends"

    budget: Annotated[
        int, Within(ge=1, le=10**12), Flag("N", "The nodes that each search may spend.")
    ] = BUDGET
    groups: Annotated[dict[str, Texts], GROUP] = {}
    numeric: Texts | None = None
    threshold: Threshold = None


class ReasonsSettings(DependsSettings):
    study: ClassVar[str] = "reasons"

    fixed: Annotated[
        Texts,
        Tidied(_as_sequence),
        Flag(
            "COL,...",
            "Attributes that no change may touch.",
            parse=lambda texts: names(",".join(texts)),
        ),
    ] = []
    only: Annotated[
        dict[str, Any],
        Tidied(_with_names_as_text),
        Flag(
            "COL=up|down|LOW..HIGH|LEVEL,...",
            "The direction, range or levels that a change may take. May be repeated.",
            parse=_parse_only,
        ),
    ] = {}
    alternatives: Annotated[
        int, Within(ge=0, le=100), Flag("N", "Other changes to find, beside a smallest.")
    ] = 2
    find: Annotated[
        list[Question],
        Within(min_length=1),
        Tidied(names),
        Flag("NAME,...", "The answers to work out.", parse=lambda texts: names(",".join(texts))),
    ] = ["sufficient", "changes", "flip_size"]
