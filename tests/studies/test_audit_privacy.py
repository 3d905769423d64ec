"""An audit keeps only the rows that it audits, and shows their values only on request."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.tables.redaction import HIDDEN, Redactor
from whycheck.tables.stored import stored_rows
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

RNG, ROWS = np.random.default_rng(0), 150
TABLE = pd.DataFrame(
    {
        "name": [f"Person{n:03}X" for n in range(ROWS)],
        "income": RNG.permutation(ROWS) + 7_310_000.25,
        "ward": RNG.choice(["Ward-A", "Ward-B", "Ward-C"], ROWS),
        "debt": RNG.permutation(ROWS) + 5_170_000,
        **{f"flag{n}": RNG.integers(2, size=ROWS) for n in range(3)},
    }
)
LABELS = ((TABLE["income"] > 7_310_075) & (TABLE["flag1"] > 0)).where(
    TABLE["flag0"] > 0, (TABLE["debt"] > 5_170_075) | (TABLE["flag2"] > 0)
)
QUICK = {"explainers": "occlusion", "max_rows": 20, "planted": False, "jobs": 1}


def texts_in(folder):
    """Every file as text, and every array in every part, by the file's path in the folder."""
    texts = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        text = path.read_bytes().replace(b"\0", b"").decode("latin-1")
        if path.suffix == ".npz":
            with np.load(path) as part:
                text += str([array.tolist() for array in part.values()])
        texts[path.relative_to(folder).as_posix()] = text
    return texts


def rows_in(text):
    """The rows with a value of their own in this text."""
    found = set(re.findall(r"(?<![\d.])\d+|Person\d+X", text))
    values = [f"{number:.0f}" for number in (*TABLE["income"], *TABLE["debt"])]
    return {n % ROWS for n, value in enumerate([*values, *TABLE["name"]]) if value in found}


def quotes_its_input(model, rows, background):
    raise ValueError(f"cannot use {background.iloc[-1].tolist()} or {rows.iloc[0].to_dict()}")


def audited_rows(result):
    return set(result._results.stacked("", "targets").index)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    names = OneHotEncoder(categories=[TABLE["name"].tolist()[5:]], handle_unknown="ignore")
    columns = make_column_transformer(
        (names, ["name"]), (OneHotEncoder(), ["ward"]), remainder="passthrough"
    )
    pipeline = make_pipeline(columns, DecisionTreeClassifier(random_state=0))
    given = QUICK | {"explainers": ["occlusion", quotes_its_input], "max_rows": 50, "planted": True}
    return wc.audit(pipeline.fit(TABLE, LABELS), TABLE, out=tmp_path_factory.mktemp("run"), **given)


def test_only_the_data_part_has_values_and_only_those_of_the_audited_rows(stored):
    stored.report(stored.folder, export="csv,md,tex")
    texts = texts_in(stored.folder)
    assert rows_in(texts.pop("tasks/table/data.npz")) == audited_rows(stored)
    assert len(audited_rows(stored)) == 50
    texts |= {"terminal": repr(stored), "notebook": stored._repr_html_()}
    assert [name for name, text in texts.items() if rows_in(text) or "Ward-" in text] == []
    # What could have given them away is there.
    assert len(stored.details("worst_rows"))
    assert stored.table.query("metric == 'passed_gate'")["value"].any()
    assert re.search(f"cannot use .*{HIDDEN}", texts["results.csv"])


def test_the_stored_rows_are_the_tables_own_and_are_shown_on_request(stored, cli):
    rows = np.array(sorted(audited_rows(stored)))[::-1]
    kept = stored_rows(wc.load(stored.folder)._results.data, rows)
    assert kept.to_numpy().tolist() == TABLE.iloc[rows].astype(str).to_numpy().tolist()
    worst = stored.details("worst_rows", show_rows=True)
    for row, top in zip(worst["row"], worst["its_top"], strict=True):
        assert set(top.split(", ")) <= {f"{name}={value}" for name, value in TABLE.loc[row].items()}
    assert cli("report", stored.folder, "--out", "shown.html", "--show-rows").status == 0
    assert set() < rows_in(Path("shown.html").read_text("utf-8")) <= audited_rows(stored)
    assert not rows_in(stored._repr_html_())


def test_a_table_of_numbers_is_not_stored_and_a_run_shows_rows_only_while_asked(tmp_path):
    numbers = TABLE[["income", "debt"]]
    model = DecisionTreeClassifier(random_state=0).fit(numbers, LABELS)
    given = QUICK | {"max_rows": 60, "out": tmp_path}
    shown = wc.audit(model, numbers, show_rows=True, **given)
    assert rows_in(texts_in(tmp_path)["report.html"]) == rows_in(shown._repr_html_()) != set()
    assert rows_in(str(texts_in(tmp_path))) == audited_rows(shown)
    wc.audit(model, numbers, **given)
    showing = [name for name, text in texts_in(tmp_path).items() if rows_in(text)]
    assert showing == ["tasks/table/data.npz"]


def test_what_the_reader_quotes_from_a_file_is_said_but_not_stored(cli):
    table = TABLE[["ward", "flag0", "flag1", "flag2"]].assign(outcome=LABELS)
    table.loc[[148, 149], "ward"] = ["Rare Clinic", "RARE CLINIC"]
    Path("rows.csv").write_text(f"Exported for Zed Quux\n\n{table.to_csv(index=False)}")
    flags = ["--model", "logistic", "--explainers", "random", "--max-rows", 2, "--no-planted"]
    with pytest.warns(wc.Notice) as said:
        wc.audit("logistic", "rows.csv", out="run", **QUICK | {"max_rows": 2})
    done = cli("audit", "rows.csv", *flags, "--jobs", 1, "--out", "other", "--show-rows")
    assert done.status == 0
    assert not audited_rows(wc.load("run")) & {148, 149}
    assert len(wc.load("run").notices) == len(said)
    for secret in ("zed quux", "rare clinic"):
        assert secret in str([str(notice.message) for notice in said]).lower()
        assert secret not in str([texts_in(Path(name)) for name in ("run", "other")]).lower()


def test_levels_among_a_models_settings_are_not_stored(tmp_path):
    names = TABLE[["name", "ward"]]
    encoder = OneHotEncoder(categories=[TABLE["name"].tolist(), ["Ward-A", "Ward-B", "Ward-C"]])
    grid = {"onehotencoder__drop": [["Person007X", "Ward-A"]]}
    search = GridSearchCV(make_pipeline(encoder, LogisticRegression()), grid, cv=2)
    result = wc.audit(search.fit(names, LABELS), names, out=tmp_path, **QUICK | {"max_rows": 2})
    assert rows_in(str(texts_in(tmp_path))) == audited_rows(result)


def test_the_report_of_a_folder_that_holds_its_whole_table_shows_values_only_on_request(tmp_path):
    old = wc.load(Path(__file__).parents[1] / "stored_runs" / "audit_v1_questions")
    for show_rows in (False, True):
        page = old.report(tmp_path, show_rows=show_rows).read_text("utf-8")
        assert bool(re.search(r"\b[a-d]-(one|two|three)", page)) == show_rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("KeyError: 'Ann Lee'", "KeyError: '#'"),
        ("no column name_ann lee, nor İ ANN LEE", "no column name_#, nor İ #"),
        ("born 1980-03-04, for 11 days", "born #, for #"),
        ("A remark that goes o... and on", "#... and on"),
        ("the other one is `kind=other`, or 'no'", "the other one is `kind=#`, or '#'"),
        ("[0.12345679 0.1235 -4.321e+03 4322 37 38]", "[# # -# 4322 # 38]"),
        ("after 37 s at 4321.0, with amount=37", "after 37 s at #, with amount=#"),
        ("at line 4321, in 4321 rows of `name`: yes", "at line 4321, in 4321 rows of `name`: yes"),
        (
            "Left out line 9 as a total: `sum, 5`. Use --skip.",
            "Left out line 9 as a total: #. Use --skip.",
        ),
    ],
)
def test_a_message_loses_its_values_and_keeps_its_words(text, expected):
    frame = pd.DataFrame(
        {
            "name": ["Ann Lee", "A remark that goes on and on", "no", "yes"] * 3,
            "kind": "other",
            "born": pd.to_datetime(["1980-03-04", None] * 6),
            "stay": pd.to_timedelta(range(12), unit="D"),
            "amount": [0.123456789, -4321, 37] * 4,
        }
    )
    assert Redactor(Table.from_frame(frame), ["yes"])(text) == expected.replace("#", HIDDEN)


def test_a_model_that_differs_in_one_row_or_only_in_its_threshold_is_another_model(tmp_path):
    numbers = TABLE[["income", "debt"]] % 1000
    fitted = FrozenEstimator(LogisticRegression().fit(numbers, LABELS))

    def cut_at(threshold):
        return FixedThresholdClassifier(fitted, threshold=threshold).fit(numbers, LABELS)

    def odd_in(row):
        return lambda rows: 0.1 + 0.8 * (rows == numbers.iloc[row]).all(axis=1)

    for name, models in {"cut": (cut_at(0.5), cut_at(0.2)), "row": (odd_in(0), odd_in(1))}.items():
        given = QUICK | {"max_rows": 2, "out": tmp_path / name}
        wc.audit(models[0], numbers, **given)
        with pytest.raises(wc.InputError, match=r"the model .* has changed"):
            wc.audit(models[1], numbers, **given)
