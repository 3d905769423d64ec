import re
from pathlib import Path

import pytest

from whycheck.explainers.registry import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_with_no_failed_cell(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {"__name__": "example"})
    assert "failed" not in capsys.readouterr().out


def test_links_lead_to_pages_and_headings():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text("utf-8")):
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text("utf-8"), re.M)
            assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_every_explainer_and_setting_is_documented():
    page = (ROOT / "docs" / "explainers.md").read_text("utf-8")
    for name, method in METHODS.items():
        assert [each for each in (name, *method.model_fields) if f"`{each}`" not in page] == []
