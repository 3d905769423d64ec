"""The Ljubljana breast cancer table.

It was obtained from the University Medical Centre, Institute of Oncology, Ljubljana. Thanks go to
M. Zwitter and M. Soklic for providing the data; they are to be cited wherever it is used.
"""

from importlib.resources import files

import pandas as pd

_RANGES = ("age", "tumor-size", "inv-nodes")


def breast_cancer() -> pd.DataFrame:
    with (files("whycheck.tables.embedded") / "breast-cancer.csv").open("rb") as file:
        frame = pd.read_csv(file).astype("category")
    for name in _RANGES:
        levels = sorted(frame[name].cat.categories, key=lambda text: int(text.split("-")[0]))
        frame[name] = frame[name].cat.reorder_categories(levels, ordered=True)
    frame["deg-malig"] = frame["deg-malig"].cat.as_ordered()
    return frame
