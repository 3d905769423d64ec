from collections import Counter

import pandas as pd
import pytest

import whycheck as wc
from whycheck.tables.embedded import EMBEDDED, GROUPS

FLAGS = ["urg", "ack", "psh", "rst", "syn", "fin"]
FLOW_RULE = 'protocol == "TCP" or not (urg or ack or psh or rst or syn or fin)'
ROWS, COLUMNS = ("top", "middle", "bottom"), ("left", "middle", "right")
LINES = [
    *([f"{row}_{column}" for column in COLUMNS] for row in ROWS),
    *([f"{row}_{column}" for row in ROWS] for column in COLUMNS),
    ["top_left", "middle_middle", "bottom_right"],
    ["top_right", "middle_middle", "bottom_left"],
]
THREE_IN_A_ROW = " or ".join(" and ".join(f'{name} == "x"' for name in line) for line in LINES)
EXACTLY_TWO = " or ".join(
    " and ".join(f"a{n} {'==' if n in (first, second) else '!='} 1" for n in range(1, 7))
    for second in range(1, 7)
    for first in range(1, second)
)


def rows_of(name):
    frame = EMBEDDED[name].load().astype(object).fillna("?")
    return Counter(tuple(map(str, row)) for row in frame.itertuples(index=False))


@pytest.fixture(scope="module")
def flows():
    return EMBEDDED["flows"].load()


@pytest.mark.parametrize("name", EMBEDDED)
def test_a_table_is_typed_with_no_unused_level_and_its_target_last(name):
    frame, target = EMBEDDED[name].load(), EMBEDDED[name].target
    assert frame.columns[-1] == target
    assert frame[target].dtype == "category"
    assert frame.index.equals(pd.RangeIndex(len(frame)))
    assert set(map(str, frame.dtypes)) <= {"category", "bool", "int64", "float64"}
    for _, column in frame.select_dtypes("category").items():
        assert set(column.cat.categories) == set(column.dropna())


@pytest.mark.parametrize("name", EMBEDDED)
def test_every_load_gives_the_same_rows_whatever_became_of_the_last(name):
    first = EMBEDDED[name].load()
    original = first.copy()
    del first["class"]
    pd.testing.assert_frame_equal(EMBEDDED[name].load(), original)


@pytest.mark.parametrize(
    ("name", "rule", "positive", "counts"),
    [
        ("monk1", "a1 == a2 or a5 == 1", 1, (216, 432)),
        ("monk2", EXACTLY_TWO, 1, (142, 432)),
        ("monk3", "(a5 == 3 and a4 == 1) or (a5 != 4 and a2 != 3)", 1, (228, 432)),
        ("tic_tac_toe", THREE_IN_A_ROW, "positive", (626, 958)),
        ("flows", FLOW_RULE, "valid", (2048, 4096)),
    ],
    ids=["monk1", "monk2", "monk3", "tic_tac_toe", "flows"],
)
def test_the_known_rule_matches_every_label(name, rule, positive, counts):
    frame = EMBEDDED[name].load()
    holds = wc.Rule(rule).evaluate(frame)
    assert holds.tolist() == (frame["class"] == positive).tolist()
    assert (holds.sum(), len(frame)) == counts
    assert not frame.duplicated().any()


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_monks_problem_holds_the_published_rows(reference_data, number):
    lines = (reference_data / "uci" / f"monks-{number}.test").read_text().strip().splitlines()
    published = Counter((*values, label) for label, *values, _ in map(str.split, lines))
    assert rows_of(f"monk{number}") == published


def test_tic_tac_toe_holds_the_published_rows(reference_data):
    _, data = (reference_data / "uci" / "tic-tac-toe.arff").read_text().split("@data")
    published = Counter(tuple(line.split(",")) for line in data.split() if line[0] != "%")
    assert rows_of("tic_tac_toe") == published


def test_breast_cancer_holds_the_rows_of_the_uci_copy(reference_data):
    lines = (reference_data / "uci" / "breast-cancer.data").read_text().split()
    published = Counter((*values, label) for label, *values in (line.split(",") for line in lines))
    assert rows_of("breast-cancer") == published


def test_breast_cancer_has_ordered_ranges_and_nine_missing_values():
    frame = EMBEDDED["breast-cancer"].load()
    ordered = [name for name, column in frame.items() if column.cat.ordered]
    assert ordered == ["age", "tumor-size", "inv-nodes", "deg-malig"]
    assert list(frame["tumor-size"].cat.categories) == [f"{n}-{n + 4}" for n in range(0, 55, 5)]
    assert list(frame["inv-nodes"].cat.categories[:5]) == ["0-2", "3-5", "6-8", "9-11", "12-14"]
    assert list(frame["deg-malig"].cat.categories) == [1, 2, 3]
    missing = frame.isna().sum()
    assert missing[missing > 0].to_dict() == {"node-caps": 8, "breast-quad": 1}
    assert frame["class"].value_counts().tolist() == [201, 85]


def test_flows_have_the_papers_attributes_within_their_ranges(flows):
    assert list(flows.columns) == [
        *("weekday", "time", "duration"),
        *(*GROUPS["source"], "source_port", *GROUPS["destination"], "destination_port"),
        *("packets", "bytes", "protocol", *FLAGS, "class"),
    ]
    assert (flows[FLAGS].dtypes == "bool").all()
    assert (flows.nunique() > 1).all()
    assert (flows.select_dtypes("number") >= 0).all(axis=None)
    assert (flows[GROUPS["source"] + GROUPS["destination"]] <= 255).all(axis=None)
    assert (flows[["source_port", "destination_port"]] <= 65_535).all(axis=None)
    assert (flows["time"] < 86_400).all()
    assert (flows["bytes"] / flows["packets"]).between(54, 1_514).all()
    assert "simulated" in EMBEDDED["flows"].notices[0]


def test_every_protocol_occurs_with_no_flag_and_with_each_flag_alone(flows):
    at_most_one = flows[flows[FLAGS].sum(axis=1) <= 1]
    cases = at_most_one.groupby(["protocol", *FLAGS], observed=True).size()
    assert len(cases) == 3 * 7
    assert cases.min() >= 15


def test_no_other_attribute_of_a_flow_predicts_its_class(flows):
    others = pd.get_dummies(flows.drop(columns=["protocol", *FLAGS, "class"])).rank()
    others["position"] = flows.index
    # Four standard errors of a correlation over 4,096 rows.
    assert others.corrwith(flows["class"] == "valid").abs().max() < 4 / 64
