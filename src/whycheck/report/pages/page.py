"""What a report holds, apart from the medium that shows it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from whycheck._errors import shortened
from whycheck.report.bench_notes import FLIPS_NOTE
from whycheck.report.summary_text import partial_note
from whycheck.report.view import Sheet
from whycheck.runs.run import Run


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], Figure]
    caption: str = ""


@dataclass(frozen=True)
class Finding:
    """A paragraph of a verdict, whose first sentence matters most."""

    lead: str
    rest: Sequence[str] = ()
    code: str = ""

    @classmethod
    def of(cls, paragraph: str, code: str = "") -> "Finding":
        lead, *rest = re.split(r"(?<=\.) (?=[A-Z])", paragraph)
        return cls(lead, rest, code)


@dataclass(frozen=True)
class Section:
    """Its parts are shown in this order."""

    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    sheets: Sequence[Sheet] = ()
    points: Sequence[str] = ()
    code: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    title: str
    subject: str
    findings: Sequence[Finding]
    warnings: Sequence[str]
    sections: Sequence[Section]


def run_page(
    run: Run,
    title: str,
    subject: str,
    findings: Sequence[Finding],
    evidence: Iterable[Section],
    *,
    setbacks: Iterable[str],
    notes: Iterable[str],
    warnings: Iterable[str] = (),
) -> Page:
    """Every study's report opens and closes alike."""
    manifest, partial = run.manifest, [partial_note(run)] * bool(run.missing)
    failed = ["Part of this run failed: see “Skipped or failed”."]
    settings = {name: shown(value) for name, value in manifest.settings.items()}
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    closing = [
        Section(
            "Skipped or failed", points=[*partial, *setbacks] or ["Nothing was skipped or failed."]
        ),
        Section("Caveats", points=[*notes, *manifest.notices]),
        Section(
            "Repeat this run",
            "Timings aside, the same data, seed and versions give the same results."
            + " This folder does not record its command." * (not manifest.command),
            code=manifest.command,
            facts={name: text for name, text in settings.items() if text}
            | {"seed": str(manifest.seed), "versions": versions},
        ),
    ]
    return Page(
        title,
        subject,
        findings,
        [*partial, *failed * bool(run.table["status"].eq("failed").any()), *warnings],
        ready([*evidence, *closing]),
    )


def ready(sections: Iterable[Section]) -> list[Section]:
    """Those that hold something. A table that stars an explainer says why, since it may travel."""

    def footnoted(sheet: Sheet) -> Sheet:
        labels = [
            row[0] for rows in sheet.sections for row in rows if sheet.header[0] == "explainer"
        ]
        reason = f"It {FLIPS_NOTE.partition('(*) ')[2]}"
        starred = {label.partition(" (")[0]: reason for label in labels if " *" in label}
        return replace(sheet, terms={**sheet.terms, **starred})

    return [
        replace(section, sheets=[footnoted(sheet) for sheet in section.sheets])
        for section in sections
        if section.charts or section.sheets or section.points or section.facts
    ]


def shown(setting: object) -> str:
    """Empty for a setting that was left unset."""
    if isinstance(setting, list):
        return ", ".join(map(shown, setting)) if any(each is not None for each in setting) else ""
    if isinstance(setting, dict):
        return "; ".join(f"{name} = {shown(value)}" for name, value in setting.items())
    return "" if setting is None else shortened(str(setting), 300)
