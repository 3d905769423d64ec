"""The settings of an explanation."""

from typing import Annotated, ClassVar, Literal

from whycheck._settings import (
    GROUP,
    Flag,
    OnePlayers,
    Seed,
    Settings,
    Texts,
    Threshold,
    Tidied,
    Within,
)

PlotKind = Literal["bar", "waterfall", "beeswarm", "effect", "interactions"]


class ExplainSettings(Settings):
    study: ClassVar[str] = "explain"

    output: Annotated[
        Literal["probability", "logit", "raw"] | None,
        Flag(
            "probability|logit|raw",
            "What to explain: logit is the log-odds, and raw the model's sum before any link.",
            "probability",
        ),
    ] = None
    """None leaves it to the method, since some measure in logits."""
    interactions: Annotated[
        bool, Flag("", "Also give how much each pair of attributes interacts.", None)
    ] = False
    groups: Annotated[dict[str, Texts], GROUP] = {}
    numeric: Texts | None = None
    threshold: Threshold = None
    players: OnePlayers = "attribute"
    seed: Seed = 0
    jobs: Annotated[
        int | None,
        Within(ge=1),
        Tidied(lambda value: None if value == -1 else value),
        Flag("N", "Threads.", "one a core"),
    ] = None
