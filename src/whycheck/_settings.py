"""Settings, each with its default and its flag in one place.

`--help` imports every module of settings, so none may import the numeric stack, nor pydantic
until there is something to check.
"""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cache
from inspect import get_annotations
from textwrap import fill
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_origin, get_type_hints

from whycheck._errors import InputError, invalid_settings

Players = Literal["attribute", "column"]
Ranking = Literal["signed", "absolute"]
Balance = Literal["smoten", "smote", "none"]
BUDGET = 1_000_000
"""The nodes that a search may spend on one question about one row, by default."""
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Flag:
    """How the command line offers a setting. A setting with no flag is for Python and files."""

    metavar: str
    """Empty for a switch, or for a choice that is to be listed."""
    help: str
    default: str | None = ""
    """What the help calls the default, if not the setting's own value. None leaves it out."""
    name: str = ""
    """The flag, if it is not the setting's name."""
    positional: bool = False
    parse: Callable[[list[str]], Any] | None = None
    """Makes the setting from each use of a flag that may be repeated."""
    path: Literal["", "folder", "table", "model"] = ""
    """What it names, if that may be a path. In a settings file, it is relative to that file."""


class Within:
    """A setting's limits, as pydantic's `Field` takes them. It comes first among the marks."""

    def __init__(self, **limits: Any) -> None:
        self._limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import Field

        return handler.generate_schema(Annotated[source, Field(**self._limits)])


@dataclass(frozen=True)
class Tidied:
    """Brings what a user gave into one form, before it is checked."""

    tidy: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core.core_schema import no_info_before_validator_function

        return no_info_before_validator_function(self.tidy, handler(source))


class Settings:
    """Each annotated attribute of a subclass is a setting, and its value is the default."""

    study: ClassVar[str]
    """Whose settings they are, in messages."""

    def __init__(self, **checked: Any) -> None:
        vars(self).update(checked)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks what a user gave. Settings that are None take their defaults."""
        from pydantic import ValidationError

        chosen = {name: value for name, value in given.items() if value is not None}
        try:
            checked = cls._validator()(**chosen)
        except ValidationError as error:
            raise invalid_settings(error, cls.study, cls.annotations()) from None
        settings = cls(**{name: getattr(checked, name) for name in chosen})
        settings.check()
        return settings

    @classmethod
    @cache
    def _validator(cls) -> Any:
        from pydantic import ConfigDict, create_model

        fields: dict[str, Any] = {name: (hint, None) for name, hint in cls.annotations().items()}
        config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
        return create_model(cls.__name__, __config__=config, **fields)

    def check(self) -> None:
        """Refuses settings that do not go together."""

    def is_given(self, name: str) -> bool:
        return name in vars(self)

    def pick(self, *names: str) -> dict[str, Any]:
        """These settings, in this order."""
        return {name: getattr(self, name) for name in names}

    def changed(self, *, but: Container[str] = ()) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        given = self.pick(*(name for name in self.annotations() if name not in but))
        return {name: value for name, value in given.items() if value != getattr(type(self), name)}

    def replace(self, **checked: Any) -> Self:
        return type(self)(**vars(self) | checked)

    @classmethod
    @cache
    def annotations(cls) -> dict[str, Any]:
        """Each setting's type and marks: the class's own first, then those inherited."""
        hints, own = get_type_hints(cls, include_extras=True), get_annotations(cls)
        names = sorted(hints, key=lambda name: name not in own)
        return {name: hints[name] for name in names if get_origin(hints[name]) is not ClassVar}

    @classmethod
    @cache
    def flags_by_name(cls) -> dict[str, Flag]:
        """The flag of each setting that has one."""
        return {
            name: mark
            for name, hint in cls.annotations().items()
            for mark in getattr(hint, "__metadata__", ())
            if isinstance(mark, Flag)
        }

    @classmethod
    def default_text(cls, name: str) -> str:
        """A setting's default as a flag would give it, or empty if it has none."""
        default = getattr(cls, name)
        if isinstance(default, list | tuple | dict):
            return ",".join(default)
        return "" if default is None else str(default)

    @classmethod
    def documents(cls, **more: object) -> Callable[[_Function], _Function]:
        """Fill each `{name}` in a docstring with that setting's default, or with `more`.

        A line such as `groups, numeric: {shared}` becomes an entry from `PARAMETERS` for each name.
        """
        defaults = {name: cls.default_text(name) for name in cls.annotations()} | more

        def entries(line: re.Match[str]) -> str:
            margin, texts = line[1], (f"{name}: {PARAMETERS[name]}" for name in names(line[2]))
            return "\n".join(
                fill(
                    " ".join(text.split()),
                    96,
                    initial_indent=margin,
                    subsequent_indent=margin + "    ",
                    break_on_hyphens=False,
                )
                for text in texts
            )

        def document(function: _Function) -> _Function:
            text = re.sub(r"( +)([\w, ]+): \{shared\}", entries, function.__doc__ or "")
            function.__doc__ = text.format_map(defaults)
            return function

        return document


def one_or_many(value: Any) -> Any:
    import numpy as np
    import pandas as pd

    return list(value) if isinstance(value, list | tuple | np.ndarray | pd.Index) else [value]


def names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return one_or_many(value)


def parse_names(texts: list[str]) -> list[str]:
    """Read the uses of a flag that takes a list, and may be repeated."""
    return list(names(",".join(texts)))


def parse_by_column(
    flag: str, form: str, texts: list[str], choices: Container[str] | None = None
) -> dict[str, str]:
    """Read the uses of a flag that takes `COL=VALUE,...`. `form` is what an error suggests."""
    values = {}
    for piece in parse_names(texts):
        name, _, value = (each.strip() for each in piece.rpartition("="))
        if not name or not value or (choices is not None and value not in choices):
            raise InputError(f"cannot read {flag} `{piece}`. Write it as {form}.")
        if name in values:
            raise InputError(f"{flag} names `{name}` twice. Give it once.")
        values[name] = value
    return values


def all_cores_as_none(value: Any) -> Any:
    return None if value == -1 else value


def _parse_groups(texts: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        name, _, members = (piece.strip() for piece in text.partition("="))
        if not name or not members:
            raise InputError(f"cannot read --group `{text}`. Write it as NAME=COL,COL.")
        if name in groups:
            raise InputError(f"group `{name}` is given twice. List all its columns in one --group.")
        groups[name] = [member.strip() for member in members.split(",") if member.strip()]
    return groups


Texts = Annotated[list[str], Tidied(lambda value: list(map(str, names(value))))]
"""Columns, whose labels in a user's frame need not be text."""
TextKeys = Tidied(
    lambda value: (
        {str(name): each for name, each in value.items()} if isinstance(value, Mapping) else value
    )
)
GROUP = Flag(
    "NAME=COL,COL",
    "Columns that form one attribute. May be repeated.",
    name="--group",
    parse=_parse_groups,
)
Threshold = Annotated[
    float | None,
    Within(allow_inf_nan=False),
    Flag("X", "Above this, the second class is predicted.", "0.5"),
]
OnePlayers = Annotated[Players, Flag("attribute|column", "What explainers perturb.")]
Seed = Annotated[int, Within(ge=0), Flag("N", "Seeds every random choice.")]
MODEL_DETAILS = ("groups", "numeric", "threshold")
"""The settings that say what a user's frame and model do not say for themselves."""

PARAMETERS = {
    "model": """A fitted estimator, Pipeline or Booster, a torch module, or a function from a
        DataFrame to class probabilities or to one score a row.""",
    "rows": """The rows, as a pandas, polars or Arrow table, a list of dicts, or an array with the
        background's columns; or one row, as a dict, a Series or a flat array.""",
    "background": """The rows to compare with, usually the training rows, of any number. By default
        `rows` are their own background, and must then be 100 or more, and not all of one class.""",
    "output": """What to explain: by default the `probability`, or a regressor's prediction. `logit`
        is the log-odds of the class; with several classes, a model whose structure is read gives
        the score that goes into its softmax. `raw` is the model's own sum before any link or
        calibration, such as a booster's margin, without any `base_margin`. A unit that the model
        or the method lacks is an error.""",
    "target": """The class to explain. With two classes it is by default the second, for all rows.
        `"predicted"` takes each row's own, which is the default with more classes. If a class has
        that very name, it means that class.""",
    "weights": """How much each row of the background counts: an array, a Series that is aligned by
        index, or the name of a column of the background, which the model then does not get. A row
        of weight 0 is left out, and none may be negative. By default all count alike.""",
    "groups": """Columns that form one attribute, such as a one-hot block, as
        `{{"job": ["job_clerk", "job_cook"]}}`. By default each column is an attribute.""",
    "numeric": """The columns that hold quantities. All others are categorical. By default, those
        with over 10 distinct numbers.""",
    "threshold": """The score or probability above which the second class is predicted. It turns a
        regressor's number into a decision. By default the model's `predict` decides, and a
        function's one score is cut at 0.5.""",
    "method": """An explainer's name, such as `"lime(samples=500)"`, or your own function. The
        default, `shapley`, gives Shapley values against the whole background. They are exact where
        that is affordable, and otherwise estimates with standard errors.""",
    "interactions": """Whether to give the Shapley interaction index of each pair of attributes too;
        by default, not. It needs the default method, `exact_shapley`, or a function that returns
        pairs. Estimates take up to 64 attributes.""",
    "players": """What explainers switch on and off: each `attribute`, the default, or each encoded
        `column`, as most other tools do. An attribute then gets the sum of its columns' values.""",
    "fixed": "Attributes that no change may touch. By default, none.",
    "only": """For an attribute, where it may go: `"up"`, `"down"`, a range such as `"12..36"` or
        `"..36"`, or a list of levels; or a direction with one of those, as `"up, ..65"`. A range
        includes its ends, and replaces the default, which is the background's range. A direction
        rules out a move to or from a missing value. Write numbers without commas.""",
    "by": """For a number, the least and the most that a change may add, as `(0, 5)`,
        `("-10%", "10%")` or `"±10%"`, with None for an open end. An ordered category counts levels,
        and dates are not taken. Moves still stay within the background's range, or `only`.""",
    "require": """A rule that every changed row must meet, as `"not (term > 36 and age > 70)"`, or a
        list of rules. By default, none.""",
    "plausible": """Whether changes keep to the links that the background shows, as by default. They
        then make no pair of levels that it all but lacks, and attributes that determine each other
        move together.""",
    "room": """Whether a number moves to where the new class holds for a quarter of the move
        further, if it can, as by default. Otherwise it moves no further than it must.""",
    "toward": """The class that a change must lead to; by default, any other. A row that has it gets
        no change, and no reason codes.""",
    "alternatives": "Changes to find beside a smallest, up to 100; {alternatives} by default.",
    "find": """Which of `sufficient`, `changes` and `flip_size` to work out; by default, all. Flip
        sizes cost the most.""",
    "budget": """The nodes that each search may spend before its answer is left undecided; {budget}
        by default.""",
    "codes": """For each code, its attributes, or `{{"attributes": [...], "text": "..."}}`. No
        attribute may be in two. One that is in no code, as by default, is a code by itself.""",
    "top": "The most reasons for a row; {top} by default.",
    "near": """The share of the background to compare with, half on each side of the cut-off. It
        needs two classes, and must keep 20 rows. By default, all rows.""",
    "can_change": """Whether to search if each reason alone can change the decision, as by default.
        That costs far more than the values do.""",
    "on": "The attribute to test. To test several columns at once, make them one with `groups`.",
    "progress": """Whether a slow call shows a bar in a terminal or a notebook, as by default. Or a
        function, which gets the steps done and their total: a study's tasks, or else those of each
        stage in turn.""",
    "seed": "{seed} by default. It seeds every random choice, so that results repeat.",
    "jobs": """Threads for whycheck's own work; by default, one for each core. A black box is called
        from one thread only.""",
    "read": "Options for reading the tables, as a dict of the keywords of `read_table`.",
    "out": """A folder to store the run and its report in, or to resume it from. By default,
        nothing is stored.""",
    "scheduler": """A Dask scheduler's address, or a `distributed.Client`, to run on in place of
        this machine. A client is left open.""",
    "timeout": """Seconds that one call of your own or a library's explainer may take, with its
        imports and the model's answers. Past that, its cell fails. By default, no limit.""",
}
"""The texts of parameters that several public functions share, for `Settings.documents`."""
