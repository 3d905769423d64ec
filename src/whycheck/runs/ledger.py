"""The finished parts of a run. Each is read or written once, and then held for the summaries."""

from dataclasses import fields

import numpy as np
import pandas as pd

from whycheck.runs.manifest import Manifest
from whycheck.runs.run import Run
from whycheck.runs.store import Store
from whycheck.runs.tasks import Part, Row, Task


class Ledger:
    def __init__(self, manifest: Manifest, store: Store | None) -> None:
        """Without a store, nothing is written."""
        self._manifest, self._store = manifest, store
        self._planned = [(task, name) for task, names in manifest.tasks.items() for name in names]
        self._parts: dict[tuple[str, str], Part] = {}
        for task, name in self._planned:
            if store and (part := store.read_part(task, name)):
                self._hold(task, part)

    def wanted(self, task: Task) -> list[str]:
        """A failed part is tried again, since its cause may have passed."""
        held = ((name, self._parts.get((task.name, name))) for name in task.parts)
        return [
            name
            for name, part in held
            if part is None or any(row.status == "failed" for row in part.rows)
        ]

    def add(self, task: str, part: Part) -> None:
        if self._store:
            self._store.write_part(task, part)
        self._hold(task, part)

    def run(self) -> Run:
        parts = [self._parts[key] for key in self._planned if key in self._parts]
        rows = [vars(row) for part in parts for row in part.rows]
        table = pd.DataFrame(rows, columns=[column.name for column in fields(Row)])
        table = table.astype({"repeat": "Int64", "fold": "Int64", "value": "float64"})
        return Run(self._manifest, parts, table, len(self._planned) - len(parts))

    def _hold(self, task: str, part: Part) -> None:
        row, arrays = part.rows[0], dict(part.arrays)
        if self._manifest.study == "bench" and (row.repeat or row.fold):
            # Too large to hold for a whole run. The first fold's serve as examples.
            arrays.pop("attributions", None)
        # Copies, since a view would keep all of its task's array alive.
        copies = {name: np.array(array) for name, array in arrays.items()}
        self._parts[task, part.name] = Part(part.name, part.rows, copies)
