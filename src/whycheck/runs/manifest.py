"""`run.json`: what a run is, and whether another command means the same run."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, StringConstraints

from whycheck._arrays import digest
from whycheck._errors import shortened

FORMAT_VERSION = 1
_PACKAGES = ("whycheck", "numpy", "scipy", "numba", "pandas", "scikit-learn")
_WHAT_COUNTS = {"explainer": " (its code, or a global value that it reads)"}
CORRECTIONS = {
    "background": "the background (now real rows; centres and draws that repeat on any machine)",
    "training": "the network's training (now the same under any BLAS kernel)",
}
"""Changes to whycheck that alter the numbers of some runs."""

FileName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]+$")]
State = Literal["running", "finished", "interrupted"]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    study: str
    state: State = "running"
    seed: int
    settings: dict[str, Any]
    fingerprints: dict[str, dict[str, str]]
    """For each kind of input, such as `data`, the fingerprint of each by name."""
    corrections: list[str] = []
    """Those that bear on this run, and that the release which started it had."""
    versions: dict[str, str]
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
            f"{name} was {shortened(str(then.get(name)), 300)} and is now "
            f"{shortened(str(now.get(name)), 300)}"
            for name in now | then
            if now.get(name) != then.get(name)
        ]
        if not changed and (lacking := set(self.corrections) - set(stored.corrections)):
            names = " and to ".join(CORRECTIONS[name] for name in sorted(lacking))
            return [
                f"an earlier release made it, before the correction to {names}, and its results "
                "cannot be mixed with new ones, though it still opens"
            ]
        return changed or [
            f"the {kind} `{name}` has changed{_WHAT_COUNTS.get(kind, '')}"
            for kind, fingerprints in self.fingerprints.items()
            for name, fingerprint in fingerprints.items()
            if stored.fingerprints.get(kind, {}).get(name) != fingerprint
        ]

    def default_folder(self, parent: Path) -> Path:
        """One folder for each experiment and installation, so that the same command resumes."""
        return (
            parent
            / f"{self.study}-{digest(self.model_dump_json(exclude={'notices', 'command'}))[:8]}"
        )


@cache
def installed_versions() -> dict[str, str]:
    # Installs from git share a version number, so the source is fingerprinted too.
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return {
        "whycheck_source": digest(*(path.read_text(encoding="utf-8") for path in sources))[:12],
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
    }
