"""What a study hands over to be run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from whycheck.runs.manifest import Manifest
from whycheck.runs.tasks import Task


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    references: Sequence[Task]
    """Quick tasks that describe the data. They run first, and do not count as progress."""
    tasks: Sequence[Task]
    unit: str
    """What progress calls a task, such as `fold`."""

    def started_by(self, command: str) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update={"command": command}))
