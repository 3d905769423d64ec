"""The units that attributions are measured in, and the classes that they speak for."""

from collections.abc import Sequence
from typing import Any, Final, Literal

import numpy as np

from whycheck._arrays import Codes, Floats
from whycheck._errors import InputError, NotSupported, suggestion
from whycheck.models.model import Model, Outputs
from whycheck.parsing.user_model import UserModel

PROBABILITY, LOG_ODDS, RAW_SCORE = "probability", "log-odds", "raw score"
UNITS_OF_OUTPUT = {"probability": [PROBABILITY], "logit": [LOG_ODDS, RAW_SCORE], "raw": [RAW_SCORE]}
"""What values may be called, for each choice of `output`. Logits need not be log-odds."""
PREDICTED: Final = "predicted"
# Beyond this, a probability in single precision is too near 1 to give its log-odds back.
_LARGEST_LOG_ODDS = 8


def has_log_odds(outputs: Outputs) -> bool:
    return outputs.unit("logit") == "logit"


def raw_scores(model: Model, rows: Codes) -> Floats | None:
    """Return the model's own sums before any link, or None if it has none that are known."""
    try:
        # One row first, since a black box is asked before it refuses.
        model.predict(rows[:1], "raw")
    except NotSupported:
        return None
    return model.predict(rows, "raw")


def output_name(user: UserModel) -> str:
    """Name the model's own output. A function's score need not be a probability."""
    if not user.outputs.has_classes:
        return "prediction"
    is_probability = user.call.is_classifier and user.outputs.score_is_probability
    return PROBABILITY if is_probability else user.outputs.kind


def score_name(scores: Floats, outputs: Outputs, real: Floats) -> str:
    """Name the scores behind the `real` outputs. Those before a softmax are not log-odds."""
    if not has_log_odds(outputs):
        return RAW_SCORE
    both = np.clip([scores, outputs.rescaled(real, "logit")], -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
    return LOG_ODDS if np.allclose(both[0], both[1], atol=0.01) else RAW_SCORE


def raw_name(user: UserModel, raw: Floats, real: Floats) -> str:
    """Name the raw scores behind the `real` outputs, as what they are of those if that is plain."""
    if np.allclose(raw[:, 1], real[:, 1], rtol=1e-6, atol=0):
        return output_name(user)
    with np.errstate(over="ignore"):
        if np.allclose(np.exp(raw[:, 1]), real[:, 1], rtol=1e-6, atol=0):
            return f"log of the {output_name(user)}"
    return score_name(raw, user.outputs, real)


def are_mirrored(outputs: Floats) -> bool:
    """Tell whether there are two outputs, and one falls as much as the other rises."""
    is_sum_constant = np.ptp(outputs.sum(axis=1)) <= 1e-3 * np.abs(outputs).max()
    return outputs.shape[1] == 2 and bool(is_sum_constant)


def class_name(user: UserModel, position: int) -> str:
    """Name a class. One that is a side of a threshold says which."""
    name, outputs = str(user.outputs.classes[position]), user.outputs
    if outputs.kind != "score":
        return name
    return f"{name} ({output_name(user)} {'above' if position else 'at most'} {outputs.cut:.15g})"


def find_target(outputs: Outputs, asked: Any, setting: str) -> int | Literal["predicted"]:
    """Do as `find_class`, for a setting that may also ask for each row's own class."""
    # A class that has this name could not be asked for in any other way.
    if outputs.has_classes and str(asked) == PREDICTED not in map(str, outputs.classes):
        return PREDICTED
    return find_class(outputs, asked, setting, [PREDICTED])


def find_class(outputs: Outputs, asked: Any, setting: str, others: Sequence[str] = ()) -> int:
    """Return the position of the class that a user asked for. The setting also takes `others`."""
    if not outputs.has_classes:
        raise InputError(
            f"the model gives a number, so there is no class `{asked}`. "
            f"Leave {setting} out, or give a `threshold`."
        )
    for position, name in enumerate(outputs.classes):
        if name == asked or str(name) == str(asked):
            return position
    choices = (*outputs.classes, *others)
    raise InputError(f"`{asked}` is not a class. {suggestion(str(asked), choices)}")
