"""A run as it is read back from its folder, and its life from start to finish."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields

import pandas as pd

from whycheck._errors import RunError, listed, notify
from whycheck.runs.manifest import Manifest
from whycheck.runs.store import Store
from whycheck.runs.tasks import Part, Row


@dataclass(frozen=True, eq=False)
class Run:
    manifest: Manifest
    parts: list[Part]
    table: pd.DataFrame
    missing: int
    """The number of planned parts that are not stored."""


def read_run(store: Store) -> Run:
    manifest = store.read_manifest()
    parts, missing = [], 0
    for task, names in manifest.tasks.items():
        for name in names:
            if part := store.read_part(task, name):
                row, arrays = part.rows[0], dict(part.arrays)
                if manifest.study == "bench" and (row.repeat or row.fold):
                    # Too large to hold for a whole run. The first fold's serve as examples.
                    arrays.pop("attributions", None)
                parts.append(Part(name, part.rows, arrays))
            else:
                missing += 1
    rows = [vars(row) for part in parts for row in part.rows]
    table = pd.DataFrame(rows, columns=[column.name for column in fields(Row)])
    table = table.astype({"repeat": "Int64", "fold": "Int64", "value": "float64"})
    return Run(manifest, parts, table, missing)


@contextmanager
def running(store: Store, manifest: Manifest) -> Iterator[None]:
    """Hold the folder, start or resume the run in it, and record how it ends."""
    with store.claim(manifest) as started_with:
        for notice in [*manifest.notices, *_upgrade_notices(manifest, started_with)]:
            notify(notice)
        try:
            store.write_manifest(started_with.model_copy(update={"state": "running"}))
            yield
            store.write_manifest(started_with.model_copy(update={"state": "finished"}))
        except BaseException as error:
            with suppress(OSError):
                store.write_manifest(started_with.model_copy(update={"state": "interrupted"}))
            if isinstance(error, OSError):
                raise RunError(f"cannot write to {store.folder}: {error.strerror}.") from error
            raise


def _upgrade_notices(now: Manifest, then: Manifest) -> list[str]:
    changed = [name for name, version in now.versions.items() if then.versions.get(name) != version]
    notice = (
        f"This run was started with another version of {listed(changed)}. Stored results are "
        "kept as they are; choose a new folder to compute them again."
    )
    return [notice] if changed else []
