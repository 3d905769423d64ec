"""The run folder: `run.json`, which says what the run is, and a file for each finished part.

Every study stores its run in this format, version 2. Later releases will open it, and a release
refuses a format that is newer than itself. The folder holds no pickles. A study is a list of
independent *tasks*, such as folds, and a task saves its work in *parts*, such as one for each
explainer.

### Files

- `run.json` has the `format_version`, `study`, `state`, `seed`, `settings`, `fingerprints`, package
  `versions`, `model`, `notices`, `command`, and the parts of all `tasks`.
- `tasks/<task>/<part>.npz` is one finished part, written atomically. `wc.load` reads only these and
  `run.json`, or its spare copy `tasks/.run.json` if that is damaged.
- `results.csv` has every measurement. It is written when the run finishes or stops.
- `summary.csv`, `report.html` and the study's further tables are written when the run finishes. The
  table `<name>.csv` is also `result.details(name)`.

`model` describes a user's model by its `name`, `library`, `version`, the classes of its
`preprocessing`, and up to 200 `settings`. Those named like a key, token or password are hidden.

### Tables

`results.csv` has the columns `dataset`, `truth`, `model`, `encoding`, `players`, `explainer`,
`repeat`, `fold`, `metric`, `value`, `status` and `note`. Those that do not apply to a row are
empty. Repeats and folds count from 0, and shares are fractions. `status` is `ok`, `skipped` or
`failed`; the last two have a reason in `note` and no value.

`summary.csv` gives each score's `mean` and its 95% interval from `low` to `high`, with the number
of `networks`, `splits` or `rows` behind it, and the numbers `skipped` and `failed`.

`comparisons.csv` tests every pair of explainers or encodings. `first` is the better of the two, and
`difference` is its lead over `second`, also where a lower score is better. `low` and `high` bound
that lead at 95%, and `holm_p_value` is `p_value` after Holm's correction. Controls, `minimal_flips`
and a method that lacks some scores are left out.

### Parts

Open a part with `numpy.load`. Its entry `_rows` holds its rows of `results.csv`, as JSON.
Attributions are rows x attributes. `rows`, `test_rows` and `explained_rows` are positions in the
table.

In `bench`, `encodings` and `audit`, each table has a part `data`, with its `attributes` and
`classes`. Its rows are `codes`, which are positions in `levels_0`, `levels_1` and so on. `bench`
stores an all-numeric table as `values` instead. `bench` and `audit` add `columns`, and each
column's attribute in `owners`.

### Resuming

The same command computes only the parts that are missing, damaged or failed. Without `--out`, the
folder is named after the settings, data and installed versions, so the command finds it again.
`jobs`, `scheduler` and `timeout` may change.

A folder is refused if it holds other files, is in use, or was started with other settings, data,
models or explainers. An audited model counts as the same if it gives the same outputs and classes
on the table and on 200 mixes of its rows. A run also needs the software that began it: the same
whycheck, minor version of Python, NumPy, SciPy, Numba, pandas, scikit-learn and library of the
model.

Your own explainer, estimator or transformer is recognised by a *fingerprint* of its compiled code,
its arguments, and your functions, classes and data that it reads. Comments do not change the
fingerprint, but a global that varies between runs does, such as a cache. Files that it opens, and
the state of other libraries' objects, are not covered.

### Your data in a folder

The folders of `bench` and `encodings` hold the whole table, and their reports name levels and quote
notices and errors whole. The other studies say below what they keep.

An audit stores notices, errors and the model's settings with `(hidden)` in place of every value of
the table that it recognises. Short numbers and common words are hidden only where they are quoted,
listed or follow `=`. To read an explainer's whole error, run it with `explain`. The command is
stored as you typed it.

### Version 1

A folder of version 1 opens with all that it stored, but cannot be resumed, and is not comparable
with a new run. An audit of version 1 holds the whole table, its planted rules as `rule`, the values
of its `worst_rows`, and its notices whole. Its proofs rest on weaker checks, so audit the model
again. An early audit or verification opens without its full verdict.
"""

import io
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import BaseModel, StringConstraints

from whycheck._arrays import digest
from whycheck._errors import InputError, RunError, listed, shortened
from whycheck.runs.task import Part, Row
from whycheck.tables.export import PARTIAL_SUFFIX, write_atomically

FORMAT_VERSION = 2
_PACKAGES = ("whycheck", "numpy", "scipy", "numba", "pandas", "scikit-learn")
_WHAT_COUNTS = {"explainer": " (its code, or a global value that it reads)"}

FileName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]+$")]
State = Literal["running", "finished", "interrupted"]
_MANIFEST, _SPARE, _LOCK, _ROWS = "run.json", "tasks/.run.json", ".lock", "_rows"


class ModelRecord(BaseModel):
    """What a user's model was. It is for readers: only the version bears on resuming."""

    name: str
    library: str = ""
    version: str = ""
    preprocessing: list[str] = []
    settings: dict[str, str] = {}


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    study: str
    state: State = "running"
    seed: int
    settings: dict[str, Any]
    fingerprints: dict[str, dict[str, str]]
    """For each kind of input, such as `data`, the fingerprint of each by name."""
    versions: dict[str, str]
    model: ModelRecord | None = None
    notices: list[str]
    command: str = ""
    """The command or call that started the run."""
    tasks: dict[FileName, list[FileName]]
    """Each task's parts, in the order of the results."""

    def differences(self, stored: "Manifest") -> list[str]:
        """What would make resuming `stored` with this command a different experiment."""
        now = {"study": self.study, "seed": self.seed, **self.settings}
        then = {"study": stored.study, "seed": stored.seed, **stored.settings}
        changed = [
            f"{name} was {shortened(str(then.get(name, 'the default')), 300)} and is now "
            f"{shortened(str(now.get(name, 'the default')), 300)}"
            for name in now | then
            if now.get(name) != then.get(name)
        ]
        if other := [name for name in stored._software() if name not in self._software()]:
            changed.append(
                f"it was made with {listed(other)}, whose results cannot be mixed with those of "
                "other versions, though it still opens"
            )
        return changed or [
            f"the {kind} `{name}` has changed{_WHAT_COUNTS.get(kind, '')}"
            for kind, fingerprints in self.fingerprints.items()
            for name, fingerprint in fingerprints.items()
            if stored.fingerprints.get(kind, {}).get(name) != fingerprint
        ]

    def _software(self) -> list[str]:
        """Name each version that the results depend on. Python's patch releases do not count."""
        python = self.versions.get("python", "").rpartition(".")[0]
        versions = {"format version": self.format_version, **self.versions, "python": python}
        if self.model and self.model.library:
            versions[self.model.library] = self.model.version
        return [f"{name} {number}" for name, number in versions.items()]

    def default_folder(self, parent: Path) -> Path:
        """One folder for each experiment and installation, so that the same command resumes."""
        experiment = self.model_dump_json(exclude={"notices", "command", "model"})
        return parent / f"{self.study}-{digest(experiment, *self._software())[:8]}"


@cache
def installed_versions() -> dict[str, str]:
    # Installs from git share a version number, so the source is fingerprinted too.
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return {
        "whycheck_source": digest(*(path.read_text(encoding="utf-8") for path in sources))[:12],
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
    }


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
            if (found := content["format_version"]) in range(1, FORMAT_VERSION + 1):
                return Manifest.model_validate(content)
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
        raise InputError(
            f"{self.folder} is in format version {shortened(str(found))}, but this whycheck reads "
            f"only versions up to {FORMAT_VERSION}. Upgrade whycheck."
        )

    def _write_manifest(self, manifest: Manifest, state: State) -> None:
        content = (json.dumps(manifest.model_dump() | {"state": state}, indent=1) + "\n").encode()
        # Without the spare, nothing would say whose parts these are once run.json is damaged.
        for name in (_MANIFEST, _SPARE):
            self.write_file(name, content)

    @contextmanager
    def claim(self, manifest: Manifest) -> Iterator[Manifest]:
        """Lock the folder, start or resume the run in it, and record how it ends.

        Gives the manifest that the run was started with.
        """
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
            try:
                self._write_manifest(started_with, "running")
                yield started_with
                self._write_manifest(started_with, "finished")
            except BaseException:
                with suppress(RunError):
                    self._write_manifest(started_with, "interrupted")
                raise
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
        # Fractions hardly shrink, and take long to try.
        has_fractions = any(each.dtype.kind == "f" for each in part.arrays.values())
        (np.savez if has_fractions else np.savez_compressed)(content, **arrays)
        self.write_file(_part_file(task, part.name), content.getvalue())

    def read_part(self, task: str, name: str) -> Part | None:
        """The stored part, or None if it is absent or damaged and so is still to be done."""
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
