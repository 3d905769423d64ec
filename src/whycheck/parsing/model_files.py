"""Loads the files that libraries such as XGBoost write themselves, which hold no code."""

import json
import re
from codecs import BOM_UTF8
from importlib import import_module
from pathlib import Path
from typing import Any

from whycheck._errors import InputError, joined, require_package, shortened
from whycheck.parsing.known import native_classes, package_of
from whycheck.parsing.libraries import ModelFile, NativeModel

_START = 512


def from_own_format(path: Path) -> Any:
    """Load a file in a library's own format, which its content tells. Return None for any other."""
    try:
        with path.open("rb") as stream:
            start = stream.read(_START).removeprefix(BOM_UTF8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    is_ubjson = bool(re.match(rb"\{[LlIiU]", start))
    is_json = not is_ubjson and re.match(rb"\s*[{\[]", start)
    file = ModelFile(path, start, is_ubjson, _read_json(path) if is_json else {})
    for name, native in native_classes().items():
        if native.wrote(file):
            return _load(native, package_of(name), file)
    if is_json:
        raise InputError(
            f"{path.name} is JSON, but no model that can be loaded; `dump_model` writes such "
            f"files. Write it with the `save_model` of {joined(file_writers(), 'or')}."
        )
    return None


def file_writers() -> list[str]:
    """Name the libraries whose own files can be loaded."""
    return sorted({native.library for native in native_classes().values()} - {""})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        # XGBoost writes some names as raw bytes.
        content = json.loads(path.read_bytes().decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        raise InputError(
            f"{path.name} is JSON that is damaged or cut short. Save it again."
        ) from None
    return content if isinstance(content, dict) else {}


def _load(native: type[NativeModel], package_name: str, file: ModelFile) -> Any:
    name = native.library
    require_package(package_name, f"{file.path.name}, a model of {name},")
    package = import_module(package_name)
    try:
        return native.load(package, file)
    except Exception as error:
        reason = shortened(str(error).partition("\n")[0].rstrip(". "), 200)
        raise InputError(
            f"{name} {package.__version__} cannot load {file.path.name}: {reason}. "
            "It may be damaged, or from a newer release. Save it again."
        ) from error
