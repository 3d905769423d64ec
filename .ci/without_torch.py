"""A pytest plugin that skips the tests which use torch or captum, and runs the rest of their files.

Without it, a file that imports torch at its top would be skipped whole.
"""

import os
from importlib import import_module
from typing import Any, Self

import pytest


class AbsentModule:
    """Lets a test file be collected, and skips any test that touches it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Self:
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip("needs torch")
        return self

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self()

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (object,)


def import_all_but_torch(name: str, reason: str = "") -> Any:
    """Replace `pytest.importorskip`. Any other library that is missing fails its tests."""
    is_absent = name.partition(".")[0] in ("torch", "captum")
    return AbsentModule()() if is_absent else import_module(name)


pytest.importorskip = import_all_but_torch
