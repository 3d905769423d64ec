"""Options that several commands share."""

import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from whycheck._errors import InputError


class Truth(StrEnum):
    rule = "rule"
    flips = "flips"


class Ranking(StrEnum):
    signed = "signed"
    absolute = "absolute"


Suite = Annotated[
    list[str] | None,
    Option(metavar="NAME,...", help="Suites or single data sets. See `whycheck list`."),
]
Rules = Annotated[
    list[str] | None,
    Option(metavar="EXPR", help="A rule such as '(f1 xor f2) and f3'. May be repeated."),
]
Data = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table, a gold file, an embedded data set or openml:ID."),
]
Explainers = Annotated[
    list[str] | None,
    Option(
        metavar="NAME,...",
        help="Such as 'lime(samples=500),shap.kernel,my_module:explain'.  [default: built-in ones]",
    ),
]
Metrics = Annotated[
    list[str] | None, Option(metavar="NAME,...", help="Metrics of your own, as module:function.")
]
MODEL = Option(
    metavar="NAME|PATH|module:object",
    help="A family to fit, such as svm or forest; a .skops or joblib file; or your own object. "
    "Loading joblib or a module runs its code, so name only those that you trust.",
)
Threshold = Annotated[
    float | None,
    Option(metavar="X", help="Above this, the second class is predicted.  [default: 0.5]"),
]
OnePlayers = Annotated[
    str | None,
    Option(metavar="attribute|column", help="What explainers perturb.  [default: attribute]"),
]
Features = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Boolean features for a rule. Rows are sampled past 14.  [default: 12, or as needed]",
    ),
]
TruthOption = Annotated[
    Truth | None,
    Option(help="Take the truth from the rule as written, or its minimal flips.  [default: rule]"),
]
Group = Annotated[
    list[str] | None,
    Option(metavar="NAME=COL,COL", help="Columns that form one attribute. May be repeated."),
]
RankingOption = Annotated[
    Ranking | None,
    Option(help="Rank toward the predicted class, or by magnitude.  [default: signed]"),
]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds every random choice.  [default: 0]")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The run folder, to start or resume.  [default: under runs/]"),
]
Jobs = Annotated[int | None, Option(metavar="N", help="Worker processes.  [default: one a core]")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers instead.")
]
Timeout = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="Fail the cell if a call of your own or a library's explainer takes longer.",
    ),
]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="Settings, which flags override.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]


def joined(values: list[str] | None) -> str | None:
    """An option that is given twice adds to its list."""
    return ",".join(values) if values else None


def parse_groups(texts: list[str] | None) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts or []:
        name, _, members = (piece.strip() for piece in text.partition("="))
        if not name or not members:
            raise InputError(f"cannot read --group `{text}`. Write it as NAME=COL,COL.")
        if name in groups:
            raise InputError(f"group `{name}` is given twice. List all its columns in one --group.")
        groups[name] = [member.strip() for member in members.split(",") if member.strip()]
    return groups


def over_config(flags: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """The file's settings, overridden by the flags that were given. `read` is merged by key."""
    given = _read_config(config) if config else {}
    if isinstance(given.get("read"), dict):
        flags = flags | {"read": given["read"] | (flags.get("read") or {})}
    return given | {name: value for name, value in flags.items() if value is not None}


def _read_config(path: Path) -> dict[str, Any]:
    """Settings by their names in Python. Paths are relative to the file."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid TOML in UTF-8: {error}.") from None
    settings = {name.replace("-", "_"): value for name, value in content.items()}
    if isinstance(model := settings.get("model"), str) and (path.parent / model).is_file():
        settings["model"] = str(path.parent / model)
    for name in ("data", "out"):
        if isinstance(settings.get(name), str):
            settings[name] = path.parent / Path(settings[name]).expanduser()
    return settings
