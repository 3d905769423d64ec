import ast
import re
import shlex
from pathlib import Path

import pytest

import whycheck as wc
from whycheck.cli import app
from whycheck.explainers.registry import METHODS
from whycheck.runs import executor

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = {page.name: page for page in PAGES if page.name.startswith("tutorial")}
BLOCK = re.compile(r'^```(python|sh|toml)(?: title="(.*?)")?\n(.*?)^```', re.S | re.M)
STEP = re.compile(BLOCK.pattern + r"(?:\n\n```text\n(.*?)^```)?", BLOCK.flags)
"""A block, and the output that is shown after it."""
README = ROOT / "README.md"
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, (language, file, code) in enumerate(BLOCK.findall(page.read_text("utf-8")))
    if language == "python" and not file and page.name not in TUTORIALS and page != README
}


@pytest.fixture(autouse=True)
def _one_job(monkeypatch):
    """Starting workers would cost more than the examples do."""
    monkeypatch.setattr(executor, "_started", lambda work, *_: executor._here(work))


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Runs code, and checks the results of every study that it ran, printed or not."""
    results, initialise = [], wc.Result.__init__

    def record(result, *arguments, **keywords):
        initialise(result, *arguments, **keywords)
        results.append(result)

    def run(code):
        exec(code, {"__name__": "example"})
        for table in (result.table for result in results):
            assert set(table.query("status == 'failed'")["note"]) == set(), "a cell failed"
            cells = table.query("explainer != ''").groupby(["model", "encoding", "explainer"])
            assert cells["value"].count().all(), "an explainer was never scored"
        asserts = any(isinstance(statement, ast.Assert) for statement in ast.parse(code).body)
        assert results or asserts or capsys.readouterr().out.strip(), "it shows nothing"

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wc.Result, "__init__", record)
    return run


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_does_something_and_no_cell_fails(name, run_example):
    for library in re.findall(r"^import (\w+)", EXAMPLES[name], re.M):
        pytest.importorskip(library)
    run_example(EXAMPLES[name])


@pytest.mark.parametrize(
    ("body", "complaint"),
    [("return 1 / 0", "a cell failed"), ("raise wc.NotSupported('no')", "never scored")],
)
def test_a_silent_example_that_goes_wrong_is_caught(body, complaint, run_example):
    code = (
        f"import whycheck as wc\ndef mine(model, rows): {body}\n"
        "wc.bench('and', explainers=['random', mine], repeats=1, folds=2)"
    )
    with pytest.raises(AssertionError, match=complaint):
        run_example(code)


def test_an_example_that_does_nothing_is_caught(run_example):
    with pytest.raises(AssertionError, match="shows nothing"):
        run_example("import whycheck as wc")


def test_every_file_that_a_page_shows_is_run_by_a_tutorial():
    def files(pages):
        blocks = (block for page in pages for block in BLOCK.findall(page.read_text("utf-8")))
        return {(file, code) for _, file, code in blocks if file}

    assert files(PAGES) == files(TUTORIALS.values())


def assert_shows(shown, printed):
    """The page's output is the real one, with `...` for what it leaves out."""
    pieces = [re.escape(" ".join(each.split())) for each in shown.split("...")]
    assert re.search(".*".join(pieces), " ".join(printed.split())), printed


def run_python(code, shown, names, capsys):
    exec(code, names)
    assert_shows(shown, capsys.readouterr().out)


def test_output_that_is_out_of_date_is_caught():
    assert_shows("a = 1\n...\nc", "a  = 1 b\nc")
    for stale in ("a = 2 ... c", "c ... a", "a = 1 c"):
        with pytest.raises(AssertionError):
            assert_shows(stale, "a = 1 b c")


def test_the_readme_shows_real_output_for_the_model_of_the_first_tutorial(cli, capsys):
    names = {"__name__": "example"}
    for _, _, code in BLOCK.findall(TUTORIALS["tutorial-explain.md"].read_text("utf-8")):
        run_python(code, "", names, capsys)
    steps = [each for each in STEP.findall(README.read_text("utf-8")) if each[:2] == ("python", "")]
    assert len(steps) == README.read_text("utf-8").count("```text") > 0
    for _, _, code, shown in steps:
        run_python(code, shown, names, capsys)


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_can_be_followed_and_leaves_the_files_that_it_names(name, cli, capsys):
    text, names = TUTORIALS[name].read_text("utf-8"), {"__name__": "example"}
    for language, file, code, shown in STEP.findall(text):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            run_python(code, shown, names, capsys)
        else:
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                done = cli(*arguments)
                assert (program, done.status) == ("whycheck", 0), done.err
            assert_shows(shown, done.out)
    named = re.findall(r"`(runs/[\w./-]+|\w+\.csv)`", text)
    assert named
    assert [path for path in named if not Path(path).exists()] == []


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            text = (page.parent / (path or page.name)).read_text("utf-8")
            headings = re.findall(r"^#+ (.*)", text, re.M)
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in ["", *anchors], f"{page.name} links to {path}#{anchor}"


def test_the_contents_list_every_page():
    contents = (ROOT / "docs" / "README.md").read_text("utf-8")
    pages = {page.name for page in (ROOT / "docs").glob("*.md")} - {"README.md"}
    assert set(re.findall(r"\]\(([\w-]+\.md)\)", contents)) == pages


def test_every_explainer_and_setting_is_documented():
    page = (ROOT / "docs" / "explainers.md").read_text("utf-8")
    for name, method in METHODS.items():
        assert [each for each in (name, *method.model_fields) if f"`{each}`" not in page] == []


def test_every_command_and_public_name_is_in_the_reference():
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    names = [f"`{each.name or each.callback.__name__}`" for each in app.registered_commands]
    names += [f"`wc.{name}" for name in wc.__all__]
    names += [f"`{name}" for name in dir(wc.Result) if not name.startswith("_")]
    assert [name for name in names if name not in page] == []
