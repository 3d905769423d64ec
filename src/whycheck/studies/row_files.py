"""Loads a model, the rows to explain and their background from the files that a command names."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from whycheck._errors import InputError
from whycheck._settings import MODEL_DETAILS, Settings
from whycheck.explaining.prepared import PreparedModel
from whycheck.explaining.user_rows import require_fit_background
from whycheck.explaining.weights import weights_in_file
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import open_source
from whycheck.studies.model_loading import names_family
from whycheck.studies.user_files import load_model_and_rows


class Files(NamedTuple):
    """A prepared model, the rows to ask about, and what loading them had to say."""

    prepared: PreparedModel
    rows: pd.DataFrame
    notices: tuple[str, ...]


def load_rows_and_background(
    model: str,
    file: Path,
    background: Path | None,
    options: ReadOptions,
    settings: Settings,
    *,
    seed: int = 0,
    weights_column: str | None = None,
) -> Files:
    """Load the model with all the file's rows. Without a `background`, they are their own."""
    training, weights = background or file, None
    details: dict[str, Any] = settings.pick(*MODEL_DETAILS) | {"parses": False}
    if weights_column is not None:
        weights = weights_in_file(training, weights_column, options)
        options = options.replace(drop=(*options.drop, weights_column))
    try:
        loaded = load_model_and_rows(model, training, options, seed, **details)
    except InputError as error:
        if weights_column is None:
            raise
        aside = f"--weights withholds `{weights_column}` from the model."
        raise InputError(f"{error} ({aside})") from error
    given, notices = loaded.given, loaded.notices
    rows = given.user.frame(given.training)
    if training != file:
        own_options = _that_apply(options, file)
        scored = load_model_and_rows(
            given.user.source, file, own_options, seed, like=rows, **details
        )
        rows = scored.given.user.frame(scored.given.training)
        notices = tuple(dict.fromkeys(notices + scored.notices))
    if weights is not None:
        given = replace(given, training=given.training[weights > 0], weights=weights[weights > 0])
    # A model that is fitted here has the file as its training rows.
    if background is None and not names_family(model):
        remedy = "Name the training rows with --background, even if they are this file."
        require_fit_background(given, remedy)
    return Files(PreparedModel.of(given), rows.rename_axis("row"), notices)


def _that_apply(options: ReadOptions, file: Path) -> ReadOptions:
    """Leave out the columns that only the training rows have, such as their labels."""
    source = open_source(file, options)
    has_target = options.target is not None and source.has_column(options.target)
    return options.replace(
        target=options.target if has_target else None,
        drop=tuple(filter(source.has_column, options.drop)),
    )
