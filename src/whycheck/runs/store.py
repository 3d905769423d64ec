"""The run folder: a manifest, and one file for each finished part of a task."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from whycheck._errors import InputError, RunError, listed, shortened
from whycheck.runs.manifest import FORMAT_VERSION, Manifest
from whycheck.runs.tasks import Part, Row
from whycheck.tables.export import PARTIAL_SUFFIX, write_atomically

_MANIFEST, _SPARE, _LOCK, _ROWS = "run.json", "tasks/.run.json", ".lock", "_rows"


@dataclass(frozen=True)
class Store:
    folder: Path

    def read_manifest(self) -> Manifest:
        path = self.folder / _MANIFEST
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"{self.folder} is not a run folder: cannot read {_MANIFEST} ({error.strerror})."
            ) from None
        if manifest := self._parsed(content):
            return manifest
        with suppress(OSError):
            if manifest := self._parsed((self.folder / _SPARE).read_bytes()):
                return manifest
        raise InputError(
            f"{path} is damaged, or was not written by whycheck. Restore it, or use another folder."
        )

    def _parsed(self, text: bytes) -> Manifest | None:
        try:
            content = json.loads(text)
            if (found := content["format_version"]) == FORMAT_VERSION:
                return Manifest.model_validate(content)
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
        raise InputError(
            f"{self.folder} is in format version {shortened(str(found))}, but this whycheck reads "
            f"only version {FORMAT_VERSION}. Upgrade whycheck."
        )

    def write_manifest(self, manifest: Manifest) -> None:
        content = (json.dumps(manifest.model_dump(), indent=1) + "\n").encode()
        # Without the spare, nothing would say whose parts these are once run.json is damaged.
        for name in (_MANIFEST, _SPARE):
            self.write_file(name, content)

    @contextmanager
    def claim(self, manifest: Manifest) -> Iterator[Manifest]:
        """Lock the folder for this run, and give the manifest that it was started with."""
        # Before locking too, so that a refused folder is left exactly as it was.
        self._started_with(manifest)
        lock = FileLock(self.folder / _LOCK, timeout=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another run is using {self.folder}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}.") from None
        try:
            started_with = self._started_with(manifest)
            for leftover in self.folder.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)
            yield started_with
        finally:
            lock.release()

    def _started_with(self, manifest: Manifest) -> Manifest:
        if (self.folder / _MANIFEST).exists():
            stored = self.read_manifest()
            if differences := manifest.differences(stored):
                raise InputError(
                    f"{self.folder} holds a different run: {'; '.join(differences)}. "
                    "Choose another --out, or delete that folder to start again."
                )
            return stored
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file. Name a folder for --out.")
        others = sorted(
            path.name
            for path in self.folder.glob("*")
            if path.name != _LOCK and not path.match(f".{_MANIFEST}.*{PARTIAL_SUFFIX}")
        )
        if others:
            raise InputError(
                f"{self.folder} is not a run folder, and holds {listed(others, 3)}. "
                "Choose an empty or new folder for --out."
            )
        return manifest

    def write_part(self, task: str, part: Part) -> None:
        content = io.BytesIO()
        rows = json.dumps([vars(row) for row in part.rows]).encode()
        arrays: dict[str, Any] = {_ROWS: np.array(rows), **part.arrays}
        np.savez(content, **arrays)
        self.write_file(_part_file(task, part.name), content.getvalue())

    def read_part(self, task: str, name: str) -> Part | None:
        """None if the part is absent or damaged: either way, it is still to be done."""
        try:
            with (self.folder / _part_file(task, name)).open("rb") as file, np.load(file) as stored:
                arrays: dict[str, NDArray[Any]] = dict(stored)
            rows = [Row(**row) for row in json.loads(arrays.pop(_ROWS).item())]
        except Exception:  # zipfile and NumPy raise a dozen kinds on damaged bytes.
            return None
        return Part(name, rows, arrays) if rows else None

    def write_file(self, name: str, content: bytes) -> None:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise RunError(f"cannot write to {self.folder}: {error.strerror}.") from error


def _part_file(task: str, name: str) -> str:
    return f"tasks/{task}/{name}.npz"
