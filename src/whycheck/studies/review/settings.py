"""The settings of a review."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from whycheck._errors import InputError
from whycheck._settings import (
    BUDGET,
    GROUP,
    Flag,
    TextKeys,
    Texts,
    Threshold,
    Tidied,
    Within,
    parse_by_column,
    parse_names,
)
from whycheck.studies.settings import MODEL, TableStudySettings, as_path


class ReviewSettings(TableStudySettings):
    """Review a model for sign-off, in one report.

    The exit status is 3 unless every requirement is proven.
    """

    study: ClassVar[str] = "review"

    table: Annotated[
        Any,
        Tidied(as_path),
        Flag("FILE", "The rows that the model is used on.", positional=True, path="table"),
    ] = None
    model: Annotated[Any, MODEL] = None
    unused: Annotated[
        Texts,
        Flag(
            "COL,...",
            "Attributes that must have no effect on the score.",
            parse=parse_names,
        ),
    ] = []
    monotone: Annotated[
        dict[str, Literal["up", "down"]],
        TextKeys,
        Flag(
            "COL=up|down,...",
            "The only way that the score may go as each of these rises.",
            parse=partial(
                parse_by_column, "--monotone", "COL=up or COL=down", choices=("up", "down")
            ),
        ),
    ] = {}
    against: Annotated[
        Any, Flag("MODEL", "Another model to compare with, such as the one in use.", path="model")
    ] = None
    since: Annotated[
        Any, Tidied(as_path), Flag("FILE", "Earlier rows, to measure drift from.", path="table")
    ] = None
    toward: Annotated[
        Any, Flag("CLASS", "The class whose score is reviewed.", "the second of two")
    ] = None
    groups: Annotated[dict[str, Texts], GROUP] = {}
    numeric: Texts | None = None
    threshold: Threshold = None
    budget: Annotated[
        int, Within(ge=1, le=10**12), Flag("N", "The nodes that each proof may spend.")
    ] = BUDGET
    max_rows: Annotated[
        int, Within(ge=20), Flag("N", "The most rows to explain, where values are estimates.")
    ] = 300
    show_rows: Annotated[
        bool, Flag("", "Show the values of the rows that break a requirement.", None, "--show-rows")
    ] = False

    def check(self) -> None:
        for name, text in {"table": "a table (FILE)", "model": "a model (--model)"}.items():
            if not self.is_given(name):
                raise InputError(f"review needs {text}.")
