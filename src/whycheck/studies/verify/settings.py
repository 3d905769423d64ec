"""The settings of a verification."""

from typing import Annotated, Any, ClassVar, Literal

from whycheck._errors import InputError
from whycheck._settings import GROUP, Flag, Texts, Threshold, Tidied, Within
from whycheck.studies.settings import TableStudySettings, as_path

_MODEL = Flag(
    "PATH|module:object",
    "An XGBoost, LightGBM, CatBoost, .skops or joblib file, or your own object. "
    "Loading joblib or a module runs its code, so name only those that you trust.",
    path="model",
)


class VerifySettings(TableStudySettings):
    """Check stored attributions against their model.

    The exit status is 3 unless they pass.
    """

    study: ClassVar[str] = "verify"

    rows: Annotated[
        Any,
        Tidied(as_path),
        Flag("FILE", "The rows that were explained.", positional=True, path="table"),
    ] = None
    attributions: Annotated[
        Any,
        Tidied(as_path),
        Flag(
            "ATTRIBUTIONS",
            "Their values, in a CSV, Parquet or .npy file.",
            positional=True,
            path="table",
        ),
    ] = None
    model: Annotated[Any, _MODEL] = None
    background: Annotated[
        Any,
        Tidied(as_path),
        Flag("FILE", "The explainer's background, or the training rows.", "FILE", path="table"),
    ] = None
    adds_up: Annotated[
        bool,
        Flag(
            "",
            "Whether the values should add up to the output, as SHAP values do and LIME's do not.",
            "they should",
            "--adds-up/--no-adds-up",
        ),
    ] = True
    output: Annotated[
        Literal["probability", "logit", "raw"] | None,
        Flag("probability|logit|raw", "The unit that they must be in, as for `explain`.", "any"),
    ] = None
    toward: Annotated[
        Any,
        Flag(
            "CLASS|predicted",
            "The class that they must speak for.",
            "the second, the predicted one, or all",
        ),
    ] = None
    groups: Annotated[dict[str, Texts], GROUP] = {}
    numeric: Texts | None = None
    threshold: Threshold = None
    max_rows: Annotated[
        int, Within(ge=20), Flag("N", "The most rows to compare, where true values are estimated.")
    ] = 500

    def check(self) -> None:
        needed = {
            "rows": "the rows that were explained (FILE)",
            "attributions": "their attributions (ATTRIBUTIONS)",
            "model": "the model (--model)",
        }
        for name, text in needed.items():
            if not self.is_given(name):
                raise InputError(f"verify needs {text}.")
