"""Sphinx's settings. The sources are the project's Markdown files, with the README in front."""

import re
import sys
from pathlib import Path

from sphinx.application import Sphinx

import whycheck

sys.path.append(str(Path(__file__).parent))
from reference import GENERATED

project = html_title = "whycheck"
release = whycheck.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_copy_source = html_show_copyright = html_show_sphinx = html_use_index = False
html_static_path, html_css_files = ["static"], ["site.css"]
myst_heading_anchors = 3
smartquotes = False  # It would turn the hyphens of a flag into a dash.
default_role = "literal"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_admonition_for_examples = False
toc_object_entries = False


def setup(app: Sphinx) -> None:
    app.connect("source-read", _complete)


def _complete(app: Sphinx, page: str, source: list[str]) -> None:
    """Add what only the site has: its navigation, and the reference."""
    if page == root_doc:
        source[0] += _navigation(source[0])
    elif page.startswith("docs/reference/"):
        introduction = source[0].partition("`make docs`")[0]
        source[0] = "\n\n".join([introduction, *GENERATED[Path(page).name]()])


def _navigation(readme: str) -> str:
    """Make a section of the sidebar from each row of the README's table of pages."""
    sections = []
    for caption, links in re.findall(r"^\| ([^|]+) \| (\[.*) \|$", readme, re.M):
        pages = "\n".join(re.findall(r"\]\((.*?)\.md\)", links))
        sections.append(f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n")
    return "".join(sections)
