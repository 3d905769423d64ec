"""The settings that are tuned, and their ranges. All are searched on a logarithmic scale."""

from typing import NamedTuple

from whycheck._arrays import Floats
from whycheck.models.families import Family


class Range(NamedTuple):
    low: float
    high: float
    whole: bool = False

    def at(self, share: float) -> float:
        """To three digits, so that the value which is reported is the one that was used."""
        value = self.low * (self.high / self.low) ** float(share)
        return round(value) if self.whole else float(f"{value:.3g}")


Space = dict[str, Range]

SPACES: dict[str, Space] = {
    "mlp": {
        "hidden_layer_sizes": Range(4, 64, whole=True),
        "alpha": Range(1e-4, 10),
        "learning_rate_init": Range(1e-3, 0.1),
    },
    "svm": {"C": Range(1e-2, 1e3), "gamma": Range(1e-3, 1)},
    "logistic": {"C": Range(1e-3, 1e3)},
}


def space_of(family: Family) -> Space:
    """What is left to tune, once the user's own settings are taken out."""
    space = SPACES.get(family.name, {})
    return {name: each for name, each in space.items() if name not in family.settings}


def settings_at(space: Space, point: Floats) -> dict[str, float]:
    return {name: each.at(share) for (name, each), share in zip(space.items(), point, strict=True)}
