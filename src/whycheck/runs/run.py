"""A run as its summaries see it, and the life of its folder from start to finish."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pandas as pd

from whycheck._errors import RunError, listed, notify
from whycheck.runs.manifest import Manifest
from whycheck.runs.store import Store
from whycheck.runs.tasks import Part


@dataclass(frozen=True, eq=False)
class Run:
    manifest: Manifest
    parts: list[Part]
    table: pd.DataFrame
    missing: int
    """The number of planned parts that are not stored."""


@contextmanager
def running(store: Store, manifest: Manifest) -> Iterator[Manifest]:
    """Hold the folder, start or resume the run in it, and record how it ends.

    Gives the manifest that the run was started with.
    """
    with store.claim(manifest) as started_with:
        for notice in _upgrade_notices(manifest, started_with):
            notify(notice)
        try:
            store.write_manifest(started_with.model_copy(update={"state": "running"}))
            yield started_with
            store.write_manifest(started_with.model_copy(update={"state": "finished"}))
        except BaseException:
            with suppress(RunError):
                store.write_manifest(started_with.model_copy(update={"state": "interrupted"}))
            raise


def _upgrade_notices(now: Manifest, then: Manifest) -> list[str]:
    changed = [name for name, version in now.versions.items() if then.versions.get(name) != version]
    notice = (
        f"This run was started with another version of {listed(changed)}. Stored results are "
        "kept as they are; choose a new folder to compute them again."
    )
    return [notice] if changed else []
