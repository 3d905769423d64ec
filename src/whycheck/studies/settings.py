"""The settings that several studies share, and the forms in which users give them."""

from collections.abc import Mapping
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from whycheck._errors import InputError
from whycheck._settings import (
    Flag,
    Seed,
    Settings,
    Tidied,
    Within,
    all_cores_as_none,
    names,
    one_or_many,
)
from whycheck.reading.options import ReadOptions


def as_path(value: Any) -> Any:
    return Path(value).expanduser() if isinstance(value, str | PathLike) else value


Names = Annotated[list[str], Tidied(names)]
Specs = Annotated[list[Any], Tidied(one_or_many)]
"""Explainers, encodings or models, each a text or an object."""
MODEL = Flag(
    "NAME|PATH|module:object",
    "A family to fit, such as svm or forest; an XGBoost, LightGBM, CatBoost, .skops or joblib "
    "file; or your own object. "
    "Loading joblib or a module runs its code, so name only those that you trust.",
    default=None,
    path="model",
)
Explainers = Annotated[
    Specs | None,
    Flag("NAME,...", "Such as 'lime(samples=500),shap.kernel,my_module:explain'.", "built-in ones"),
]
Metrics = Annotated[Specs, Flag("NAME,...", "Metrics of your own, as module:function.")]


class StudySettings(Settings):
    """The settings of every study. A subclass's docstring is the help of its command."""

    out: Annotated[
        Path | None,
        Tidied(as_path),
        Flag("DIR", "The run folder, to start or resume.", "under runs/", path="folder"),
    ] = None
    seed: Seed = 0
    jobs: Annotated[
        int | None,
        Within(ge=1),
        Tidied(all_cores_as_none),
        Flag("N", "Worker processes.", "one a core"),
    ] = None
    scheduler: Annotated[Any, Flag("ADDRESS", "Run on this Dask scheduler's workers instead.")] = (
        None
    )

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> dict[str, Any]:
        """The settings that these flags stand for."""
        return flags

    def checked_scheduler(self) -> Any:
        if (scheduler := self.scheduler) is None:
            return None
        if find_spec("distributed") is None:
            raise InputError(
                "--scheduler needs Dask, which whycheck's extra `dask` holds. "
                "Install it with: pip install 'dask[distributed]'"
            )
        from distributed import Client

        if not (scheduler.strip() if isinstance(scheduler, str) else isinstance(scheduler, Client)):
            raise InputError(
                "`scheduler` must be an address such as tcp://10.0.0.5:8786, "
                "or a distributed.Client."
            )
        return scheduler


class TableStudySettings(StudySettings):
    """The settings of a study of one table."""

    read: ReadOptions = ReadOptions()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """A `target` beside `read` is short for one inside it."""
        others = {name: value for name, value in given.items() if name not in ("read", "target")}
        read = given.get("read") or {}
        if isinstance(read, Mapping):
            read = {"target": given.get("target"), **read}
        return super().of(others | {"read": ReadOptions.of(read)})


class ExplainerStudySettings(TableStudySettings):
    """The settings of a study that runs explainers on one table."""

    timeout: Annotated[
        float | None,
        Within(gt=0, allow_inf_nan=False),
        Flag(
            "SECONDS", "Fail the cell if a call of your own or a library's explainer takes longer."
        ),
    ] = None
