"""The report of each study."""

from whycheck.report.pages.audit import audit_page
from whycheck.report.pages.bench import bench_page
from whycheck.report.pages.encodings import encodings_page
from whycheck.report.pages.page import Page
from whycheck.runs.run import Run

_PAGES = {"audit": audit_page, "bench": bench_page, "encodings": encodings_page}


def page_of(run: Run) -> Page:
    return _PAGES[run.manifest.study](run)
