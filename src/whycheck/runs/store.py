"""The run folder: a manifest, and one file for each finished part of a task."""

import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import ValidationError

from whycheck._errors import InputError, listed
from whycheck.runs.manifest import FORMAT_VERSION, Manifest
from whycheck.runs.tasks import Part, Row
from whycheck.tables.export import PARTIAL_SUFFIX, write_atomically

_MANIFEST, _LOCK, _ROWS = "run.json", ".lock", "_rows"
_DAMAGED = (OSError, BadZipFile, EOFError, KeyError, ValueError, NotImplementedError, zlib.error)


@dataclass(frozen=True)
class Store:
    folder: Path

    def read_manifest(self) -> Manifest:
        path = self.folder / _MANIFEST
        try:
            content = json.loads(path.read_bytes())
            found = content["format_version"]
            if found != FORMAT_VERSION:
                raise InputError(
                    f"{self.folder} is in format version {found}, but this whycheck reads only "
                    f"version {FORMAT_VERSION}. Upgrade whycheck."
                )
            return Manifest.model_validate(content)
        except OSError as error:
            raise InputError(
                f"{self.folder} is not a run folder: cannot read {_MANIFEST} ({error.strerror})."
            ) from None
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError):
            raise InputError(f"{path} is damaged, or was not written by whycheck.") from None

    def write_manifest(self, manifest: Manifest) -> None:
        content = json.dumps(manifest.model_dump(), indent=1) + "\n"
        write_atomically(self.folder / _MANIFEST, content.encode())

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
        path = self._part_path(task, part.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())

    def read_part(self, task: str, name: str) -> Part | None:
        """None if the part is absent or damaged: either way, it is still to be done."""
        try:
            with self._part_path(task, name).open("rb") as file, np.load(file) as stored:
                arrays: dict[str, NDArray[Any]] = dict(stored)
            rows = json.loads(arrays.pop(_ROWS).item())
        except _DAMAGED:
            return None
        return Part(name, [Row(**row) for row in rows], arrays)

    def write_file(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / name, content)

    def _part_path(self, task: str, name: str) -> Path:
        return self.folder / "tasks" / task / f"{name}.npz"
