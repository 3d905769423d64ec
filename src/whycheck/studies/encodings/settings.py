"""The settings of an encoding study."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from whycheck._errors import InputError, counted
from whycheck._settings import Balance, Flag, Players, Tidied, Within, one_or_many
from whycheck.reading.options import ReadOptions
from whycheck.studies.settings import Specs, StudySettings

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "splits": 1,
        "balance": "smote",
        "tuning_folds": 10,
        "tune_for": "accuracy",
        "players": "column",
        "missing": "drop",
    }
}

# AUC needs no threshold, so oversampling for the threshold's sake would only cost time.
_FOR_AUC = {"tune_for": "auc", "balance": "none"}
_FOR_A_QUANTITY: dict[str, Any] = {"preset": None, "positive": [], "balance": "none"}
_FOR_A_QUANTITY |= {"accuracy_metric": "r2", "tune_for": "r2"}
SAMPLE = 2_000
"""The rows that a slow model is cut to, unless a sample is asked for."""

ByTable = Annotated[list[str], Tidied(lambda value: [str(each) for each in one_or_many(value)])]
"""One name for all tables, or one for each."""


class EncodingsSettings(StudySettings):
    """Find which encoding keeps a model accurate and explainable.

    With no options, compares three encodings of the embedded breast cancer table.
    """

    study: ClassVar[str] = "encodings"

    tables: Annotated[
        Specs, Flag("FILE", "Files or embedded tables.", positional=True, path="table")
    ] = ["breast-cancer"]
    target: Annotated[
        ByTable,
        Flag(
            "COL,...",
            "Each FILE's target in turn, where they differ.",
            name="--targets",
            parse=lambda texts: [name.strip() for name in ",".join(texts).split(",")],
        ),
    ] = []
    positive: Annotated[
        ByTable, Flag("CLASS", "The class that F1 is about; repeat for each FILE.", "the rarer")
    ] = []
    read: Annotated[ReadOptions, Tidied(ReadOptions.of)] = ReadOptions()
    models: Annotated[Specs, Flag("NAME,...", "Such as 'mlp,forest(max_depth=4)'.")] = [
        "mlp",
        "svm",
    ]
    encodings: Annotated[Specs, Flag("NAME,...", "See `whycheck list`.")] = [
        "ordinal",
        "onehot",
        "dummy",
    ]
    numbers: Annotated[
        Specs | None, Flag("NAME,...", "Encodings of numbers, to cross with those.", "standard")
    ] = None
    splits: Annotated[int, Within(ge=1, le=1_000), Flag("N", "Stratified 80/20 splits.")] = 10
    preset: Annotated[
        Literal["paper"] | None, Flag("paper", "Follow the protocol of Hakkoum and Idri.")
    ] = None
    # Plain accuracy names false winners, since encodings shift how often a class is predicted.
    accuracy_metric: Annotated[
        Literal["balanced_accuracy", "auc", "r2"],
        Flag("METRIC", "For the verdict: balanced_accuracy or auc; r2 for a quantity.", None),
    ] = "balanced_accuracy"
    balance: Annotated[
        Balance, Flag("smoten|smote|none", "How to balance training rows.", "smoten; none for auc")
    ] = "smoten"
    particles: Annotated[
        int, Within(ge=0, le=1_000), Flag("N", "The swarm's size; 0 for no tuning.")
    ] = 6
    steps: Annotated[int, Within(ge=0, le=1_000), Flag("N", "How often the swarm moves.")] = 5
    tuning_folds: Annotated[
        int, Within(ge=2, le=100), Flag("N", "Folds that score a particle.")
    ] = 3
    tune_for: Annotated[
        Literal["balanced_accuracy", "accuracy", "auc", "r2"],
        Flag("METRIC", "accuracy, balanced_accuracy, auc or r2.", "--accuracy-metric"),
    ] = "balanced_accuracy"
    players: Annotated[Players, Flag("attribute|column", "What KernelSHAP hides.")] = "attribute"
    max_rows: Annotated[int, Within(ge=1), Flag("N", "The most rows to explain a split.")] = 100
    missing: Annotated[Literal["keep", "drop"], Flag("keep|drop", "Rows with a missing value.")] = (
        "keep"
    )
    # With five, a class has a test row, and two rows for SMOTE in every tuning fold.
    min_class: Annotated[int, Within(ge=5), Flag("N", "Drop classes with fewer rows.")] = 10
    sample: Annotated[
        int | None,
        Within(ge=20),
        Flag("N", "Sample a larger table down to this.", f"{SAMPLE} for slow models only"),
    ] = None

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> dict[str, Any]:
        if "target" not in flags["read"]:
            return flags
        if "target" in flags:
            raise InputError("give --target for all files, or --targets for each, but not both.")
        return flags | {"target": flags["read"]["target"]}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """A preset or a verdict on AUC changes the defaults, and what is given overrides them."""
        chosen = {name: value for name, value in given.items() if value is not None}
        defaults = _FOR_AUC if str(given.get("accuracy_metric")) == "auc" else {}
        return super().of(defaults | PRESETS.get(str(given.get("preset")), {}) | chosen)

    def for_target(self, table: str, *, is_quantity: bool) -> Self:
        """Return the settings for this kind of target. Refuse any that is for the other kind."""
        if not is_quantity:
            if "r2" in (self.accuracy_metric, self.tune_for):
                raise InputError(
                    f"`r2` is for a quantity, but the target of {table} holds classes. "
                    "If its values are amounts, name it in --numeric."
                )
            return self
        for name, fitting in _FOR_A_QUANTITY.items():
            if self.is_given(name) and getattr(self, name) != fitting:
                raise InputError(
                    f"this `{name}` is for classes, but the target of {table} is a quantity. Leave "
                    "the setting out, or name the target in --nominal if each value is a class."
                )
        return self.replace(**_FOR_A_QUANTITY)

    def check(self) -> None:
        if not self.tables:
            raise InputError("no table is given. Name a file, or pass a DataFrame.")
        for name, values in (("target", self.target), ("positive", self.positive)):
            if len(values) not in (0, 1, len(self.tables)):
                raise InputError(
                    f"`{name}` is given {len(values)} times for "
                    f"{counted(len(self.tables), 'table')}. Give it once, or once for each."
                )
