"""What whycheck knows of other libraries, and the types in which a file here says it.

Each file of this folder is found without being named anywhere. None may import its library at the
top, since most users do not have it.

- `KNOWN` lists the exact classes that are parsed. A proof rests on it, because trying rows cannot
  clear anything else: a subclass or a new setting may touch one row in a million. Add a name only
  after reading how its library predicts.
- `NATIVE` maps `package.Class` to the `NativeModel` that talks to that class and its subclasses.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck.models.columns import Columns
from whycheck.models.expressions import Expression
from whycheck.models.formula import Formula
from whycheck.models.model import Kind
from whycheck.models.network import Network
from whycheck.models.parts import Sum

Function = Callable[[Any], Any]
LinkName = Literal["identity", "logistic", "softmax", "exponential"]
"""What turns the sums into outputs."""
Purpose = Literal["probability", "margin", "quantity", "unknown"]
Categories: TypeAlias = "dict[int, pd.Index[Any]]"
"""The levels of each column that has some, in the order of their codes, by its position."""
Recorded = dict[Hashable, list[tuple[Any, bool]]]
"""For each column that has a record: its levels in the table, each with whether that has it."""
Bound = tuple[float, bool]
"""A function is defined above this number, and if the flag says so, at it."""
UNBOUNDED: Bound = (-np.inf, False)
DOUBLE_ROUNDING, SINGLE_ROUNDING = 1e-9, float(np.finfo(np.float32).eps)
SEVERAL_TARGETS = (
    "the model predicts several targets a row (multi-label or multi-output). "
    "Pass a function that gives the probability or score of one of them."
)


class ParsedSum(Protocol):
    """What a reader makes of a library's estimator."""

    @property
    def rounding(self) -> float:
        """How far the library's sums may be off, as a share of the largest."""

    @property
    def link(self) -> LinkName | None:
        """What gives its probabilities, or else its prediction. None if that is not known."""

    @property
    def scale(self) -> float:
        """The sums over the library's own raw scores."""

    @property
    def outputs(self) -> int:
        """The number of its sums."""

    @property
    def reads(self) -> Mapping[int, Floats | None]:
        """The columns that it reads, with their thresholds: NaN for categories, None if linear."""

    def numbers(self, inputs: Any) -> Floats:
        """The columns that the estimator computes on, from the inputs that it takes."""

    def margins(self, inputs: Any) -> Floats:
        """The library's own sums."""

    def over(self, columns: Columns) -> Sum:
        """The sum as a function of attributes, less its constant."""


class ModelFile(NamedTuple):
    path: Path
    start: bytes
    is_ubjson: bool
    json: dict[str, Any]
    """Its content if it is a JSON object, and otherwise empty."""


class NativeModel:
    """Talks to a model in its library's own terms. The defaults are scikit-learn's conventions."""

    library = ""
    """The library's name, if the model is a Booster: one that says itself what columns it takes."""
    unseen_levels = "It is explained as it treats such a level."
    avoiding_joint_columns = ""
    """Says how to keep the library from making columns of several attributes, if it makes any."""
    crashes_on_arrow = False
    """Whether the library can crash Python on Arrow's categories."""
    predicts_numbers = False
    """Whether `predict` gives numbers and never labels, even for a classifier."""
    takes_base_margin = False
    """Whether its contributions' base value may hold an offset that came with each row."""
    shap_crosses_splits = False
    """Whether shap, which rounds thresholds to single precision, can send a row astray."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def method(self, name: str) -> Any:
        """Return what does the work of scikit-learn's method of this name, or None."""
        return getattr(self.model, name, None)

    def purpose(self) -> Purpose:
        """Say what the numbers of `function` are. If that is unknown, `method` is tried instead."""
        return "unknown"

    def function(self, rows: pd.DataFrame) -> Any:
        """Return what gives the model's numbers for frames like this one."""
        return self.model.predict

    def accelerated(self) -> Any:
        """Return a copy that gives the same outputs sooner, or else the model itself."""
        return self.model

    def flags_classes(self) -> bool:
        """Tell whether, of two classes, `predict` gives a flag for each in place of a label."""
        return False

    def fitted_names(self) -> list[str] | None:
        """List the columns that it was fitted on, if it records them."""
        # Users' own classes borrow the spellings of CatBoost and LightGBM too.
        for spelling in ("feature_names_in_", "feature_names_", "feature_name"):
            if (names := getattr(self.model, spelling, None)) is not None:
                return [str(name) for name in (names() if callable(names) else names)]
        return None

    def width(self) -> int:
        """Count the columns that it takes. 0 if it does not say."""
        return len(self.fitted_names() or ())

    @property
    def records_levels(self) -> bool:
        """Whether `categories` or `hashed_levels` may find any."""
        return bool(self.library)

    # The frames below have the model's columns, in its order.

    def categories(self, frame: pd.DataFrame) -> Categories:
        """Return the levels that it records."""
        return {}

    def hashed_levels(self, frame: pd.DataFrame) -> Recorded:
        """Look the frame's levels up in a record that holds only their hashes. It may be slow."""
        return {}

    def typed(self, frame: pd.DataFrame) -> Mapping[Hashable, "pd.Series[Any]"]:
        """Return columns in the dtypes that it was fitted on. Those left out stay as they are."""
        return {}

    def unrecorded_categories(self, frame: pd.DataFrame) -> set[int]:
        """Find the columns that were a `category` in training, but whose levels it lacks."""
        return set()

    def settings(self) -> Mapping[str, Any]:
        return self.model.get_params(deep=False) if hasattr(self.model, "get_params") else {}

    def notices(self) -> list[str]:
        """List what a user should know of how it predicts."""
        return []

    # `verify` holds stored values against the four below.

    def raw_score(self) -> Function | None:
        """Return what gives the number that its contributions, or shap's, add up to.

        That need not be the log-odds, but may be a multiple of them.
        """
        return None

    def contributions(self) -> Function | None:
        """Return what gives its own attributions as rows x outputs x columns, up to a factor."""
        return None

    def shap_base_error(self) -> float:
        """Return what shap wrongly adds to the base value of the second class."""
        return 0

    def uncalibrated(self) -> list[Any]:
        """List the models inside it, if it is a calibrator."""
        return []

    @staticmethod
    def wrote(file: ModelFile) -> bool:
        """Tell whether the file is in the library's own format, without importing the library."""
        return False

    @staticmethod
    def load(package: Any, file: ModelFile) -> Any:
        """Load a file that it `wrote`, with the imported package."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Known:
    """Classes that whycheck understands alike. Each function takes a fitted object of theirs."""

    role: str | None
    package: str
    classes: str
    settings: str | None
    """Those that only shape training, or that the functions below heed.

    None for a library whose model file, which is what is read, settles every prediction.
    """
    _: KW_ONLY

    # Of estimators.
    parse: Callable[[Any], ParsedSum] | None = None
    """Reads it as a sum over trees or terms, or raises `NotSupported` with the reason."""
    compose: Callable[[Any, str], Formula | None] | None = None
    """Reads what the named method gives as a formula of the estimators inside, if it has any."""
    network: Callable[[Any], Network | None] = lambda estimator: None
    cut: Callable[[Any, Kind], float | None] | None = None
    """Gives the second class's output, of this kind, above which `predict` names that class.

    A wrapper that has a cut must keep its estimator in `estimator_`.
    """
    booster: Callable[[Any], Any] = lambda estimator: estimator
    """Gives the library's own model, where the estimator is an interface to one."""
    encoder: Callable[[Any], Any] | None = None
    """Gives the scikit-learn transformer that the estimator itself applies to its categories."""
    takes_dense: bool = True
    """Whether what a sparse matrix leaves out is 0 to it."""

    # Of wrappers.
    opened: Callable[[Any], tuple[Sequence[Any], Any] | None] = lambda wrapper: None
    """Gives its transformers and the estimator after them, whose outputs it leaves unchanged."""

    # Of transformers.
    branches: Callable[[Any], list[tuple[Any, Any]]] | None = None
    """Lists the transformers that it holds, each with its choice of columns, or None for all."""
    names_made: Callable[[Any], list[list[str]]] = lambda step: []
    """Names what each branch makes, in a step that passes its other columns on by name."""
    is_columnwise: Callable[[Any], bool] = lambda step: False
    """Tells whether each cell of its output comes from one cell of its input."""
    rises_from: Callable[[Any], Bound | None] = lambda step: None
    """Gives the bound from which it makes one column of each, and keeps its numbers in order."""
    keeps_order_if_sparse: Callable[[Any], bool] = lambda step: True
    """Tells whether that holds too for a sparse matrix, whose zeros it leaves as they are."""
    expressions: Callable[[Any, list[Expression]], list[Expression]] = lambda step, columns: []
    """Gives what it makes of these columns, which are in double precision if its output is."""
    levels: Callable[[Any], dict[Hashable, Any]] | None = None
    """Gives the levels that it was fitted on, by column, if it has no `categories_`."""
