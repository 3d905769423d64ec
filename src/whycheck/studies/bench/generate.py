"""Writes data sets in the format of Tritscher et al."""

from pathlib import Path

from whycheck._errors import InputError
from whycheck.runs.tasks import file_name
from whycheck.studies.bench.dataset import Dataset
from whycheck.tables.export import FORMULA_STARTS, csv_bytes, write_atomically
from whycheck.tables.gold import EXPLANATION, LABEL, gold_frame


def write_datasets(datasets: list[Dataset], out: Path, *, overwrite: bool) -> list[Path]:
    """Into the folder `out`; or, for a single data set, to the file `out` if it has a suffix."""
    to_file = bool(out.suffix) and not out.is_dir()
    if to_file and len(datasets) > 1:
        raise InputError(f"{len(datasets)} data sets need a folder for --out, not {out.name}.")
    contents = {}
    for dataset in datasets:
        gold, name = dataset.gold, dataset.name
        path = out if to_file else out / f"{name if name.isidentifier() else file_name(name)}.csv"
        features = gold.table.to_frame()
        _require_writable_names(list(features.columns))
        features = features.astype(dict.fromkeys(features.select_dtypes(bool), int))
        frame = gold_frame(features, gold.labels, gold.relevant[:, gold.table.owners])
        contents[path] = csv_bytes(frame)
    try:
        for path, content in contents.items():
            if not overwrite and path.exists() and path.read_bytes() != content:
                raise InputError(f"{path} exists and differs. Add --force to replace it.")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None
    return list(contents)


def _require_writable_names(columns: list[str]) -> None:
    for name in columns:
        if name.casefold() in (LABEL, EXPLANATION) or name.startswith(FORMULA_STARTS):
            raise InputError(
                f"a gold file cannot have a feature named `{name}`: the name is reserved, or a "
                "spreadsheet would run it. Rename the column, or leave it out with --drop."
            )
