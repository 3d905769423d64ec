"""The manual's and the docstrings' examples run. `make docs` checks the links."""

import doctest
import inspect
import re
import shlex
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pytest
from manual import BLOCK, assert_shows, follow
from typer.main import get_command

import whycheck as wc
from whycheck.cli import app
from whycheck.runs import executor
from whycheck.studies import STUDIES
from whycheck.studies.study import study_named

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
FOLLOWED = sorted(name for name in PAGES if name.startswith(("README", "tutorial")))
GUIDES = sorted(name for name in PAGES.keys() - FOLLOWED if "```python" in PAGES[name])
PUBLIC = {name: getattr(wc, name) for name in wc.__all__ if name != "stats"}
PUBLIC |= {f"stats.{name}": getattr(wc.stats, name) for name in wc.stats.__all__}
MEMBERS = {
    f"{name}.{member}": found
    for name, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for member, found in vars(kind).items()
    if not member.startswith("_")
}
FUNCTIONS = {name: each for name, each in (PUBLIC | MEMBERS).items() if inspect.isfunction(each)}


@pytest.fixture(autouse=True)
def _in_an_empty_folder_with_one_job(monkeypatch, tmp_path):
    """Starting workers would cost more than the examples do."""
    monkeypatch.setattr(executor, "_started", lambda work, *_: executor._here(work))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_examples(monkeypatch):
    """Runs blocks of code in turn, and checks the results of every study that they ran."""
    results, initialise = [], wc.Result.__init__

    def record(result, *arguments, **keywords):
        initialise(result, *arguments, **keywords)
        results.append(result)

    def run(*blocks):
        names = {"__name__": "example"}
        for code in blocks:
            exec(code, names)
        for table in (result.table for result in results):
            assert set(table.query("status == 'failed'")["note"]) == set(), "a cell failed"
            cells = table.query("explainer != ''").groupby(["model", "encoding", "explainer"])
            assert cells["value"].count().all(), "an explainer was never scored"

    monkeypatch.setattr(wc.Result, "__init__", record)
    return run


@pytest.mark.parametrize("name", GUIDES)
def test_a_guides_examples_run_and_no_cell_fails(name, run_examples):
    blocks = [code for language, _, code in BLOCK.findall(PAGES[name]) if language == "python"]
    # The cluster has a test of its own, among those that start processes.
    run_examples(*(code for code in blocks if "import dask" not in code))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [("return 1 / 0", "a cell failed"), ("raise wc.NotSupported('no')", "never scored")],
)
def test_a_silent_example_that_goes_wrong_is_caught(body, complaint, run_examples):
    with pytest.raises(AssertionError, match=complaint):
        run_examples(
            f"import whycheck as wc\ndef mine(model, rows): {body}\n"
            "wc.bench('and', explainers=['random', mine], repeats=1, folds=2)"
        )


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_page_can_be_followed_and_leaves_the_files_that_it_names(name, cli):
    def run_command(arguments):
        done = cli(*arguments)
        assert done.status == 0, done.err
        return done.out

    assert follow(PAGES[name], run_command) > 1
    named = re.findall(r"`(runs/[\w./-]*|\w+\.csv)`", PAGES[name])
    assert named
    assert [path for path in named if not Path(path).exists()] == []


def test_output_that_is_out_of_date_is_caught():
    assert_shows("a = 1\n...\nc", "a  = 1 b\nc")
    for stale in ("a = 2 ... c", "c ... a", "a = 1 c"):
        with pytest.raises(AssertionError):
            assert_shows(stale, "a = 1 b c")


def test_every_command_that_a_guide_shows_has_its_flags():
    """These name the reader's own files, so they are parsed and not run."""
    blocks = [code for kind, _, code in BLOCK.findall("".join(PAGES.values())) if kind == "sh"]
    lines = re.findall(r"^whycheck (.*)", "".join(blocks).replace("\\\n", ""), re.M)
    commands = get_command(app).commands
    shown = [shlex.split(line, comments=True) for line in lines]
    assert len(shown) > 20
    for name, *arguments in shown:
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("name", PUBLIC | FUNCTIONS)
def test_a_public_name_has_an_example_that_runs(name):
    """Each runs after the lines in the package's own docstring."""
    examples = (PUBLIC | FUNCTIONS)[name].__doc__
    assert ">>> " in examples
    test = doctest.DocTestParser().get_doctest(f"{wc.__doc__}\n{examples}", {}, name, None, None)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0


@pytest.mark.parametrize("name", [*FUNCTIONS, "Explainer", "Rule"])
def test_a_docstring_has_every_parameter_and_the_result(name):
    function = (PUBLIC | FUNCTIONS)[name]
    signature, text = inspect.signature(function), inspect.getdoc(function)
    listed = re.findall(r"^    ([\w, ]+): ", text.partition("Returns:")[0], re.M)
    assert set(signature.parameters) - {"self"} <= set(", ".join(listed).split(", "))
    assert "Returns:" in text or signature.return_annotation is None


def test_every_property_of_a_result_has_a_docstring():
    properties = {n: m for n, m in MEMBERS.items() if isinstance(m, property | cached_property)}
    assert len(properties) > 20
    assert [name for name, found in properties.items() if not found.__doc__] == []


@pytest.mark.parametrize("study", STUDIES)
def test_a_studys_format_names_each_of_its_tables(study):
    text = import_module(f"whycheck.studies.{study}").__doc__
    assert [name for name in study_named(study).details if f"`{name}`" not in text] == []
