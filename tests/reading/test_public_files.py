"""Public files, against their documentation and other programs' readings of them."""

import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from reading_helpers import kinds, levels, read_saved, read_with
from scipy.io import arff

# Rows, columns without ids, and missing cells, as each data set's documentation gives them.
DOCUMENTED = {
    "uci/adult-train.csv": (32_561, 15, 4_262),
    "uci/breast-cancer.arff": (286, 10, 9),
    "uci/breast-cancer.data": (286, 10, 9),
    "uci/car.arff": (1_728, 7, 0),
    "uci/lymph.arff": (148, 19, 0),
    "uci/lymphography.data": (148, 19, 0),
    "uci/monks-1.test": (432, 7, 0),
    "uci/monks-2.test": (432, 7, 0),
    "uci/monks-3.test": (432, 7, 0),
    "uci/mushroom.arff": (8_124, 23, 2_480),
    "uci/tic-tac-toe.arff": (958, 10, 0),
    "awkward/breast-cancer-crlf.data": (286, 10, 9),
    "awkward/breast-cancer-ranges-as-dates.data": (286, 10, 9),
    "awkward/breast-cancer-single-quoted.csv": (286, 10, 9),
    "awkward/lymphography-orange.tab": (148, 19, 0),
    "awkward/postoperative.patient.data.arff": (90, 9, 3),
    "awkward/student-mat.csv": (395, 33, 0),
    "flows/cidds_wk2_normal_10k.csv": (10_000, 15, 0),
    "flows/real_flow.csv": (4_096, 32, 0),
}
FOR_PANDAS = {
    "monks": {"sep": r"\s+", "header": None, "usecols": range(7)},
    "adult": {"header": None, "skipinitialspace": True},
    "single-quoted": {"header": None, "quotechar": "'"},
    ".data": {"header": None},
    "orange": {"sep": "\t", "skiprows": [1, 2]},
    "student": {"sep": ";"},
    "cidds": {"usecols": range(1, 16)},
}


def read_by_a_peer(path):
    if path.suffix != ".arff":
        how = next((how for part, how in FOR_PANDAS.items() if part in path.name), {})
        return pd.read_csv(path, na_values="?", **how)
    # SciPy's reader takes the spaces and quotes around levels for part of them.
    lines = [line.replace("'", "") for line in path.read_text("utf-8").splitlines()]
    lines = [line.replace(", ", ",").replace("{ ", "{").strip() for line in lines]
    frame = pd.DataFrame(arff.loadarff(io.StringIO("\n".join(lines)))[0])
    return frame.map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)


def texts(frame):
    def text(cell):
        return "?" if pd.isna(cell) else f"{cell:.9g}" if isinstance(cell, float) else str(cell)

    return [[text(cell) for cell in column.tolist()] for _, column in frame.items()]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_public_file_has_its_documented_shape_and_a_peers_cells(reference_data, name):
    frame = read_with(reference_data / name).frame
    assert (*frame.shape, frame.isna().sum().sum()) == DOCUMENTED[name]
    assert texts(frame) == texts(read_by_a_peer(reference_data / name))


def test_the_boolean_sets_are_flags_with_the_target_y(reference_data):
    paths = sorted((reference_data / "boolean").glob("*.csv"))
    assert len(paths) == 9
    for path in paths:
        reading = read_with(path, drop="explanation")
        assert (set(kinds(reading).values()), reading.target) == ({"boolean"}, "y")
        np.testing.assert_array_equal(reading.frame, pd.read_csv(path).iloc[:, :13])


def test_adults_kinds_and_levels_are_those_of_its_documentation(reference_data):
    reading = read_with(reference_data / "uci/adult-train.csv")
    numeric = [name for name, kind in kinds(reading).items() if kind == "numeric"]
    assert numeric == ["c1", "c3", "c5", "c11", "c12", "c13"]
    sizes = [len(levels(reading, name)) for name in reading.frame.columns.drop(numeric)]
    assert (sizes, reading.target) == ([8, 16, 7, 14, 6, 5, 2, 41, 2], None)


def test_the_copies_of_breast_cancer_agree(reference_data):
    weka = read_with(reference_data / "uci/breast-cancer.arff")
    names = list(weka.frame.columns)
    copies = [
        read_with(reference_data / "awkward/breast-cancer-single-quoted.csv", names=names),
        read_with(reference_data / "uci/breast-cancer.data", names=names[-1:] + names[:-1]),
        read_with(
            reference_data / "awkward/breast-cancer-crlf.data", names=names[-1:] + names[:-1]
        ),
        read_with("breast-cancer", names=names),
    ]
    for copy in copies:
        assert (kinds(copy), copy.target, copy.notices) == (kinds(weka), "Class", ())
        assert sorted(zip(*texts(copy.frame[names]), strict=True)) == sorted(
            zip(*texts(weka.frame), strict=True)
        )
        assert levels(copy, "tumor-size") == [f"{low}-{low + 4}" for low in range(0, 55, 5)]


def test_ranges_that_became_dates_keep_the_order_of_the_undamaged_copy(reference_data):
    damaged = read_with(reference_data / "awkward/breast-cancer-ranges-as-dates.data")
    whole = read_with(reference_data / "uci/breast-cancer.data")
    assert kinds(damaged) == kinds(whole)
    for name in ("c4", "c5"):
        assert damaged.frame[name].cat.codes.equals(whole.frame[name].cat.codes)


def test_the_copies_of_lymphography_agree(reference_data):
    def as_counts(name, target):
        """The copies spell levels differently, so each level goes by its classes' counts."""
        frame = read_with(reference_data / name, target=target).frame
        classes = frame[target].astype(object).map(frame[target].value_counts().to_dict())
        columns = [
            frame[name].astype(object).map(classes.groupby(frame[name].astype(object)).agg(sorted))
            for name in frame.columns.drop(target)
        ]
        return sorted(zip(classes, *columns, strict=True))

    weka = as_counts("uci/lymph.arff", "class")
    assert {row[0] for row in weka} == {2, 81, 61, 4}
    assert as_counts("uci/lymphography.data", "c1") == weka
    assert as_counts("awkward/lymphography-orange.tab", "y") == weka


@pytest.mark.parametrize(
    "name", ["uci/breast-cancer.data", "uci/tic-tac-toe.arff", "awkward/student-mat.csv"]
)
@pytest.mark.parametrize(
    ("separator", "charset", "end"),
    [
        (";", "cp1252", "\r\n"),
        ("\t", "utf-16", "\n\n"),
        ("|", "utf-8-sig", "\r"),
        (" ", "utf-8", "\n"),
    ],
)
def test_a_public_table_reads_the_same_when_saved_again(
    reference_data, tmp_path, name, separator, charset, end
):
    frame = read_with(reference_data / name).frame
    text = frame.to_csv(index=False, header=".data" not in name, sep=separator, na_rep="?")
    content = f"A copy\n\n{text}".replace("\n", end)
    assert_frame_equal(read_saved(tmp_path, content.encode(charset)).frame, frame)
    capitals = read_saved(tmp_path, content.upper()).frame
    assert texts(capitals) == [[cell.upper() for cell in column] for column in texts(frame)]
