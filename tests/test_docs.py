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
BLOCK = re.compile(r'^```(python|sh)(?: title="(.*?)")?\n(.*?)^```', re.S | re.M)
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, (language, _, code) in enumerate(BLOCK.findall(page.read_text("utf-8")))
    if language == "python" and page.name not in TUTORIALS
}


@pytest.fixture(autouse=True)
def _one_job(monkeypatch):
    """Starting workers would cost more than the examples do."""
    monkeypatch.setattr(executor, "_started", lambda work, *_: executor._here(work))


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_with_no_failed_cell(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {"__name__": "example"})
    assert "failed" not in capsys.readouterr().out


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_can_be_followed_and_leaves_the_files_that_it_names(name, cli):
    text = TUTORIALS[name].read_text("utf-8")
    for language, file, code in BLOCK.findall(text):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(code, {"__name__": "example"})
        else:
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                done = cli(*arguments)
                assert (program, done.status) == ("whycheck", 0), done.err
    named = re.findall(r"`(runs/[\w./-]+)`", text)
    assert named
    assert [path for path in named if not Path(path).exists()] == []


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            text = (page.parent / (path or page.name)).read_text("utf-8")
            headings = re.findall(r"^#+ (.*)", text, re.M)
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in ["", *anchors], f"{page.name} links to {path}#{anchor}"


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
