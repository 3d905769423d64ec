"""The settings of an audit."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from whycheck._settings import GROUP, Flag, OnePlayers, Texts, Threshold, Tidied, Within
from whycheck.studies.settings import MODEL, Explainers, ExplainerStudySettings, Metrics, as_path


class AuditSettings(ExplainerStudySettings):
    """Find out which explainer is right about a model.

    With no options, audits a one-hot SVM on the embedded breast cancer table.
    """

    study: ClassVar[str] = "audit"

    data: Annotated[
        Any,
        Tidied(as_path),
        Flag("[FILE]", "The model's rows.", positional=True, path="table"),
    ] = Path("breast-cancer")
    model: Annotated[Any, MODEL] = "svm"
    explainers: Explainers = None
    metrics: Metrics = []
    groups: Annotated[dict[str, Texts], GROUP] = {}
    numeric: Texts | None = None
    threshold: Threshold = None
    players: OnePlayers = "attribute"
    max_rows: Annotated[int, Within(ge=2), Flag("N", "The most rows to explain.")] = 200
    planted: Annotated[
        bool, Flag("", "Whether to fit clones under known rules.", None, "--planted/--no-planted")
    ] = True
    show_rows: Annotated[
        bool, Flag("", "Show the values of the worst rows in the report.", None, "--show-rows")
    ] = False
