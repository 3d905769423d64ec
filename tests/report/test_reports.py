"""One module, so that its runs are made once."""

import base64
import csv
import io
import os
import re
import shutil
import subprocess
import sys
from json import loads
from pathlib import Path

import pytest
from helpers import SMALL
from report_helpers import FAILURE, FOREIGN, HOSTILE, Reading, make_runs
from selenium import webdriver

import whycheck as wc
from whycheck.metrics.metric import Metric
from whycheck.studies.bench import report

STORED = Path(__file__).parents[1] / "stored_runs"
STUDIES = ["bench", "audit", "encodings"]
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*")
pytestmark = [pytest.mark.filterwarnings("ignore::whycheck.Notice")]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return make_runs(tmp_path_factory.mktemp("runs"))


def page(result):
    return Reading((result.folder / "report.html").read_text("utf-8"))


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        pytest.skip("install chromium and chromedriver, and put them on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{each}" for each in quiet)]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


FIGURE_FAULTS = """
const faults = [];
for (const svg of document.querySelectorAll("svg")) {
  const frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
  const boxes = texts.map(text => text.getBoundingClientRect());
  const scale = frame.width / svg.viewBox.baseVal.width;
  boxes.forEach((a, n) => {
    const name = texts[n].textContent;
    if (scale * parseFloat(getComputedStyle(texts[n]).fontSize) < 8.5) faults.push(`small ${name}`);
    if (a.left < frame.left - 1 || a.right > frame.right + 1) faults.push(`cut ${name}`);
    for (const b of boxes.slice(0, n))
      if (a.left < b.right && b.left < a.right && a.top < b.bottom - 5 && b.top < a.bottom - 5)
        faults.push(`hidden ${name}`);
  });
}
return faults;
"""


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.slow_process
def test_a_browser_shows_a_report_with_no_error_and_no_request(runs, browser, study):
    address = (runs[study].folder / "report.html").as_uri()
    browser.get("about:blank")
    browser.get_log("performance")
    for width in (1100, 360):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get(address)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.execute_script("return document.querySelectorAll('svg').length")
        assert browser.execute_script(FIGURE_FAULTS) == []
    assert browser.get_log("browser") == []
    events = [loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    sent = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
    own = [each for each in sent if each["documentURL"] == address]
    assert {each["request"]["url"] for each in own} - {"data:,"} == {address}
    assert base64.b64decode(browser.print_page()).startswith(b"%PDF")


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
@pytest.mark.slow_process
def test_every_latex_table_compiles_and_can_be_cited(runs, packages, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("install pdflatex with booktabs, and put it on PATH")
    lines = [rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"]
    for study in STUDIES:
        runs[study].report(tmp_path / study, export="tex")
        for file in sorted((tmp_path / study).glob("tables/*.tex")):
            # Other scripts need another engine.
            table = re.sub("[\u0400-\u04ff\u3000-\u9fff]", "x", file.read_text("utf-8"))
            lines += [table, r"\clearpage"]
    (tmp_path / "paper.tex").write_text("\n".join([*lines, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    labels = re.findall(r"newlabel\{tab:(.*?)\}", (tmp_path / "paper.aux").read_text("utf-8"))
    assert sorted(labels) == sorted(file.stem for file in tmp_path.glob("*/tables/*.tex"))


def test_a_latex_table_marks_the_best_and_those_that_the_comparisons_leave_tied(tmp_path):
    explainers = "exact_shapley,kernel_shap(samples=20),saliency,minimal_flips,random"
    result = wc.bench(**SMALL | {"rule": "f1 xor f2 xor f3", "folds": 6}, explainers=explainers)
    table = (result.report(tmp_path, export="tex").parent / "tables/exact-match.tex").read_text()
    marks = re.findall(r"^(\S+) & \\(textbf|underline)", table.replace(r"\_", "_"), re.M)
    pairs = result.details("comparisons").query("metric == 'exact_match'")
    p_values = pairs.query("first == 'exact_shapley'").set_index("second")["holm_p_value"]
    assert p_values["saliency"] < 0.05 < p_values["kernel_shap(samples=20)"]
    assert dict(marks) == {"exact_shapley": "textbf", "kernel_shap(samples=20)": "underline"}


@pytest.mark.parametrize("study", STUDIES)
def test_the_verdict_comes_first_and_the_command_last(runs, study):
    text = page(runs[study]).text
    lead = runs[study].verdict.partition(". ")[0].replace("`", "")
    places = [text.rindex(each) for each in (lead, "Skipped or failed", "Caveats", "wc.")]
    assert places == sorted(places)


@pytest.mark.parametrize("study", STUDIES)
def test_each_row_of_the_terminal_has_the_same_numbers_in_the_report(runs, study):
    shown = [NUMBER.findall(" ".join(row[1:])) for row in page(runs[study]).rows]
    pattern = r"^(?:kernel_shap|occlusion|constant|logistic|chance)  +(.*\d.*)"
    lines = re.findall(pattern, repr(runs[study]), re.M)
    assert len(lines) >= 3
    assert [line for line in lines if NUMBER.findall(line) not in shown] == []


@pytest.mark.parametrize("study", STUDIES)
def test_names_stay_text_in_a_report_and_the_terminal(runs, study):
    read = page(runs[study])
    assert "script" not in read.tags
    assert [name for name in [*HOSTILE[:3], FOREIGN] if name not in read.text] == []
    assert FAILURE in read.text
    assert FAILURE in repr(runs[study])


def test_a_notebook_shows_the_report_and_keeps_its_own_styles(runs):
    html = runs["bench"]._repr_html_()
    assert not Reading(html).tags & {"script", "html", "body"}
    assert "mathjax_ignore" in html
    style = re.sub(r"/\*.*?\*/|@media[^{]*\{", "", re.search("<style>(.*?)</style>", html, re.S)[1])
    selectors = [each for rule in re.findall(r"([^{}]+)\{", style) for each in rule.split(",")]
    assert all(each.strip().startswith(".whycheck") for each in selectors)


def test_the_causes_of_a_miss_add_up_to_it(tmp_path):
    explainers = "kernel_shap,exact_shapley,shapley"
    small = {"repeats": 1, "folds": 2, "max_rows": 100, "jobs": 1}
    result = wc.bench("nonlinear_3,nonlinear_5", explainers=explainers, **small)
    sections = {section.title: section for section in result._document.sections}
    *_, row = sections["Why KernelSHAP misses"].sheets[0].sections[0]
    definition, model, background, sampling, total = (cell.value for cell in row[1:])
    means = (
        result.summary()
        .query("metric == 'exact_match'")
        .pivot_table("mean", "dataset", "explainer")
    )
    assert definition == pytest.approx(6.25, abs=0.06)
    assert total == pytest.approx(100 - 100 * means.loc["nonlinear_5", "kernel_shap"], abs=0.06)
    assert definition + model + background + sampling == pytest.approx(total, abs=0.25)
    whole, centres = 100 * means.loc["nonlinear_5", ["shapley", "exact_shapley"]]
    assert background == pytest.approx(whole - centres, abs=0.06)
    [growth], [cost] = (sections[name].charts for name in ("As rules grow", "Quality against cost"))
    line = growth.draw().axes[0].lines[0]
    assert list(line.get_xdata()) == [3, 5]
    assert line.get_ydata() == pytest.approx(100 * means["exact_shapley"])
    assert f"in {max(mark.mean for mark in cost.draw.args[0]):.1f}% of rows" in result.verdict


def test_an_example_row_shows_what_its_outcome_rests_on(runs):
    sections = {section.title: section for section in runs["bench"]._document.sections}
    [sheet] = sections["Example rows"].sheets
    relevant = [name.startswith("✓") for name in sheet.header[1:-1]]
    assert 0 < sum(relevant) < len(relevant)
    for row in sheet.rows:
        values = [sheet.strength(cell, 0) for cell in row[1:]]
        weakest, strongest = min(values[: sum(relevant)]), max(values[sum(relevant) : -1])
        assert (row[-1] == "right") == (weakest > strongest + 1e-6)


def test_an_example_row_has_its_values_only_on_request(runs, tmp_path):
    def cells_with_values(show_rows):
        path = runs["bench"].report(tmp_path / "report.html", show_rows=show_rows)
        headers = re.findall(r"<th .*?</th>", path.read_text("utf-8"))
        return [header for header in headers if "✓" in header and " = " in header]

    assert cells_with_values(show_rows=True)
    assert not cells_with_values(show_rows=False)


@pytest.mark.parametrize("study", STUDIES)
def test_a_partial_run_has_a_report_that_says_so(runs, study, tmp_path):
    folder = shutil.copytree(runs[study].folder, tmp_path / "run")
    parts = sorted(folder.rglob("*.npz"), key=lambda path: (path.stem != "data", path))
    for lost in (parts[-1:], parts[:1], parts[1:-1]):
        for path in lost:
            path.unlink()
        assert "partial" in wc.load(folder)._document.warnings[0]
    assert "no verdict" in Reading(wc.load(folder).report(folder).read_text("utf-8")).text


def test_a_folder_of_the_first_release_gets_a_report(cli):
    done = cli("report", STORED / "bench_v1", "--out", "old.html")
    assert (done.status, done.out) == (0, "old.html\n")
    assert "does not record its command" in Path("old.html").read_text("utf-8")


def test_every_figure_and_table_is_exported(runs, cli):
    done = cli("report", runs["audit"].folder, "--out", "paper", "--export", "svg,csv,md,latex")
    assert sorted(map(Path, done.out.splitlines())) == sorted(Path("paper").rglob("*.*"))
    [figure] = Path("paper/figures").glob("overall-importance-by-[ko]*.svg")
    text = Reading(figure.read_text("utf-8")).text
    assert [name for name in [*HOSTILE, FOREIGN] if name not in text] == []
    table = Path("paper/tables/overall-importance-by-each-explainer.csv").read_text("utf-8")
    assert "'=1+1" in next(csv.reader(io.StringIO(table)))


def test_only_a_report_is_replaced_without_force(cli):
    stored = STORED / "bench_v1"
    Path("mine.html").write_text("mine")
    assert cli("report", stored, "--out", "mine.html", "--export", "csv").status == 2
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
    for flags in (["--force"], []):
        assert cli("report", stored, "--out", "mine.html", "--export", "csv", *flags).status == 0
    Path("tables/exact-match.csv").write_text("edited")
    assert "--force" in cli("report", stored, "--out", "mine.html", "--export", "csv").err
    assert Path("tables/exact-match.csv").read_text() == "edited"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "not a run folder"),
        (["run", "./run"], "named twice"),
        (["run", "--export", "pgn"], "png"),
        (["run", "--out", "figure.pdf"], "--export pdf"),
        (["run", "--out", "run/results.csv/deeper"], "cannot write"),
        ([STORED / "bench_v1", "--out", "run"], "its own report"),
    ],
)
def test_bad_input_gets_one_message(cli, arguments, message):
    shutil.copytree(STORED / "bench_v1", "run")
    done = cli("report", *arguments)
    assert done.status == 2
    assert message in done.err


def test_a_comparison_marks_only_a_run_of_an_earlier_format(cli):
    for name in ("saliency", "kernel_shap"):
        wc.bench(**SMALL, models="logistic", explainers=name, out=name)

    def compared(*folders):
        assert cli("report", *folders).status == 0
        return Reading(Path("comparison/report.html").read_text("utf-8")).text

    assert "Not comparable" not in compared("saliency", "kernel_shap")
    assert "an earlier release of whycheck" in compared(STORED / "bench_v1", "kernel_shap")


def test_a_comparison_shows_each_score_and_says_what_is_not_comparable(runs, cli):
    settings = {"a": {}, "b": {"seed": 1}, "c": {"features": 6, "ranking": "absolute"}}
    for name, changed in settings.items():
        wc.bench(**SMALL | changed, explainers="saliency", out=name)
    assert cli("report", "a", "b").status == 0
    read = Reading(Path("comparison/report.html").read_text("utf-8"))
    assert "Not comparable" not in read.text
    assert ["seed", "0", "1"] in read.rows
    [row] = [row for row in read.rows if row[0] == "saliency"]
    means = [100 * wc.load(name).summary()["mean"][0] for name in "ab"]
    assert [float(cell.split()[0]) for cell in row[1:]] == pytest.approx(means, abs=0.11)
    others = [runs["audit"].folder, runs["encodings"].folder, STORED / "encodings_v1"]
    assert cli("report", "a", "c", *others).status == 0
    text = Reading(Path("comparison/report.html").read_text("utf-8")).text
    for obstacle in ("f1 and f2 is not the same", "ranking differs", "different questions"):
        assert obstacle in text


def test_a_failure_to_draw_loses_no_result(monkeypatch, tmp_path):
    monkeypatch.setattr("whycheck.report.html.html_page", lambda run: 1 / 0)
    with pytest.warns(wc.Notice, match="ZeroDivisionError"):
        result = wc.bench(**SMALL, explainers="saliency", out=tmp_path)
    assert result.complete
    assert (tmp_path / "results.csv").exists()


@pytest.mark.slow_process
def test_opening_a_run_does_not_import_matplotlib():
    code = "import sys, whycheck; repr(whycheck.load(sys.argv[1])); print(*sys.modules)"
    found = subprocess.check_output([sys.executable, "-c", code, STORED / "bench_v1"], text=True)
    assert "matplotlib" not in found.split()


def test_a_stored_run_opens_after_a_metric_is_added(monkeypatch):
    before = repr(wc.load(STORED / "bench_v1"))
    monkeypatch.setitem(report.METRICS, "newer", Metric(True, "", title="newer"))
    monkeypatch.setattr(report, "_GRADED", [*report._GRADED, "newer"])
    assert repr(wc.load(STORED / "bench_v1")) == before
