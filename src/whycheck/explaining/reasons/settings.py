"""The settings of `reasons`, `reason_codes` and `depends`."""

import re
from collections.abc import Set
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from whycheck._errors import InputError
from whycheck._settings import (
    BUDGET,
    GROUP,
    Flag,
    Settings,
    TextKeys,
    Texts,
    Threshold,
    Tidied,
    Within,
    names,
    one_or_many,
    parse_by_column,
    parse_names,
)

Question = Literal["sufficient", "changes", "flip_size"]
DIRECTIONS = {"up": 1, "down": -1}


def _parse_only(texts: list[str]) -> dict[str, str]:
    only: dict[str, str] = {}
    for text in texts:
        # A level may hold `=`, so only a direction, before or after it, makes a comma a divider.
        dividers = r"(?:(?<==up)|(?<==down)),(?=[^,]*=)|,(?=[^=,]+=(?:up|down)(?:,|$))"
        for piece in re.split(dividers, text):
            name, _, allowed = (each.strip() for each in piece.partition("="))
            if not name or not allowed:
                raise InputError(
                    f"cannot read --only `{text}`. Write it as COL=up, COL=LOW..HIGH or COL=A,B."
                )
            if name in only and len({only[name], allowed} & set(DIRECTIONS)) != 1:
                raise InputError(f"--only names `{name}` twice. Give it once.")
            only[name] = f"{only[name]},{allowed}" if name in only else allowed
    return only


def _switch(name: str, text: str) -> Flag:
    return Flag("", text, "yes", name=f"--{name}/--no-{name}")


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


class ChangeSettings(DependsSettings):
    """The limits on changes."""

    fixed: Annotated[
        Texts,
        Tidied(_as_sequence),
        Flag("COL,...", "Attributes that no change may touch.", parse=parse_names),
    ] = []
    only: Annotated[
        dict[str, Any],
        TextKeys,
        Flag(
            "COL=up|down|LOW..HIGH|LEVEL,...",
            "The direction, range or levels that a change may take. May be repeated, and a "
            "direction goes with either of the others, as in age=up,..65.",
            parse=_parse_only,
        ),
    ] = {}
    by: Annotated[
        dict[str, Any],
        TextKeys,
        Flag(
            "COL=LOW..HIGH",
            "How far a change may move from the row's own value, as in age=0..5 or "
            "income=-10%..10%. May be repeated.",
            parse=partial(parse_by_column, "--by", "COL=0..5 or COL=-10%..10%"),
        ),
    ] = {}
    require: Annotated[
        list[str],
        Tidied(lambda value: list(map(str, one_or_many(value)))),
        Flag("RULE", "A rule that every changed row must meet. May be repeated.", parse=list),
    ] = []
    toward: Annotated[Any, Flag("CLASS", "The class that a change must lead to.", "any other")] = (
        None
    )
    plausible: Annotated[
        bool,
        _switch("plausible", "Keep to the links between attributes that the background shows."),
    ] = True
    room: Annotated[
        bool,
        _switch(
            "room",
            "Move a number to where the new class holds for a stretch, not just to the nearest.",
        ),
    ] = True


LIMITS = ("fixed", "only", "by", "require", "toward", "plausible", "room")


class ReasonsSettings(ChangeSettings):
    study: ClassVar[str] = "reasons"

    alternatives: Annotated[
        int, Within(ge=0, le=100), Flag("N", "Other changes to find, beside a smallest.")
    ] = 2
    find: Annotated[
        list[Question],
        Within(min_length=1),
        Tidied(names),
        Flag("NAME,...", "The answers to work out.", parse=parse_names),
    ] = ["sufficient", "changes", "flip_size"]


class CodesSettings(ChangeSettings):
    study: ClassVar[str] = "reason_codes"

    top: Annotated[int, Within(ge=1), Flag("N", "The most reasons for a row.")] = 4
    near: Annotated[
        float | None,
        Within(gt=0, le=1),
        Flag("SHARE", "Compare with this share of the background, around the cut-off.", "all rows"),
    ] = None
    can_change: Annotated[
        bool, _switch("can-change", "Search whether each reason alone can change the decision.")
    ] = True
