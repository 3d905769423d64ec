"""What a reader needs to know about a metric."""

from typing import NamedTuple


class Meaning(NamedTuple):
    higher_is_better: bool | None
    text: str
    span: tuple[float, float] = (0, 1)
    """The values that it can take."""
    title: str = ""
    """A short header, where its name is too long for one."""

    @property
    def better(self) -> str:
        return {True: "higher", False: "lower", None: "neither"}[self.higher_is_better]
