"""What a study hands over to be run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from whycheck._errors import InputError
from whycheck.runs.manifest import Manifest
from whycheck.runs.tasks import Task

MAX_TASKS = 50_000


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    references: Sequence[Task]
    """Quick tasks that describe the data. They run first, and do not count as progress."""
    tasks: Sequence[Task]
    unit: str
    """What progress calls a task, such as `fold`."""

    @property
    def has_foreign_explainers(self) -> bool:
        """Only third parties' explainers are fingerprinted."""
        return bool(self.manifest.fingerprints.get("explainer"))

    def started_by(self, command: str) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update={"command": command}))


def require_few_tasks(factors: Mapping[str, int]) -> None:
    """Before the tasks are made. There is one for each combination, such as of repeat and fold."""
    if (count := math.prod(factors.values())) > MAX_TASKS:
        product = " x ".join(f"{size:,} {name}" for name, size in factors.items() if size > 1)
        raise InputError(
            f"{product} make {count:,} tasks, and the limit is {MAX_TASKS:,}. "
            "Ask for fewer, or divide them among several runs."
        )
