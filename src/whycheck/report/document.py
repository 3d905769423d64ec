"""What a report holds, apart from the medium that shows it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from whycheck._errors import in_percent, shortened
from whycheck.runs.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBER_COLUMNS = 8


@dataclass(frozen=True)
class Number:
    """A number in a table, with what is known of its uncertainty."""

    value: float
    spec: str = ".3f"
    """How to write it, as for `format`."""
    margin: float = math.nan
    interval: tuple[float, float] | None = None
    aside: str = ""
    """Shown in brackets, such as how many folds it rests on."""
    span: tuple[float, float] | None = None
    """The values that it can take, at which its margin is cut short."""
    standing: str = ""
    """`best` among those that it was compared with, or `tied` with the best."""

    @classmethod
    def percent(
        cls,
        share: float,
        reach: float = math.nan,
        aside: str = "",
        span: tuple[float, float] = (0, 1),
    ) -> Self:
        """A share in percent. Its margin is in points, and is never rounded down to 0."""
        margin, (least, most) = max(100 * reach, 0.1), span
        return cls(in_percent(share), ".1f", margin, aside=aside, span=(100 * least, 100 * most))

    @property
    def has_margin(self) -> bool:
        return not math.isnan(self.margin)

    def rounded(self, number: float) -> float:
        """Round a number to the digits that this one is shown with."""
        return float(format(number, self.spec.replace(",", "")))

    def sides(self) -> tuple[float, float]:
        """Return how far the margin reaches below and above the value, as those are shown."""
        value, margin = self.rounded(self.value), self.rounded(self.margin)
        least, most = self.span or (-math.inf, math.inf)
        return self.rounded(min(margin, value - least)), self.rounded(min(margin, most - value))

    def ends(self) -> tuple[float, float]:
        """Return the interval that the margin stands for."""
        (below, above), value = self.sides(), self.rounded(self.value)
        return value - below, value + above

    def pieces(self) -> tuple[str, str]:
        """The text before the margin, and the text from there on."""
        text, aside = format(self.value, self.spec), f" ({self.aside})" if self.aside else ""
        if self.interval:
            text += f" [{self.interval[0]:{self.spec}}, {self.interval[1]:{self.spec}}]"
        if not self.has_margin:
            return text + aside, ""
        # Where the range cuts one side short, the other has its own sign.
        below, above = self.sides()
        sign = "±" if below == above else "-" if below > above else "+"
        return text, f" {sign}{max(below, above):{self.spec}}{aside}"

    def __str__(self) -> str:
        return "".join(self.pieces())


@dataclass(frozen=True)
class Starred:
    """A name with a footnote."""

    name: str
    footnote: str

    def __str__(self) -> str:
        return f"{self.name} *"


Cell = str | Number | Starred | None
"""None is a value that was not measured."""


def with_standing(cell: Cell, standing: str | None) -> Cell:
    return replace(cell, standing=standing) if standing and isinstance(cell, Number) else cell


def capitalised(text: str) -> str:
    """Make the first letter a capital. Unlike `str.capitalize`, this leaves `AUC` as it is."""
    return text[:1].upper() + text[1:]


def text_of(cell: Cell) -> str:
    return "-" if cell is None else str(cell)


@dataclass(frozen=True)
class Sheet:
    """A table, with what a reader needs to understand it."""

    title: str
    caption: str
    header: Sequence[str]
    sections: Sequence[Sequence[Sequence[Cell]]]
    text_columns: int = 1
    """The first columns hold text, and the others numbers."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What each header means."""
    full_shade: float = 0
    """For a heat map: the number in the first section that gets full blue. It may be negative."""
    abbreviations: Mapping[str, str] = field(default_factory=dict)
    """The full form of each header that is too long to show."""

    @property
    def rows(self) -> list[Sequence[Cell]]:
        return [row for section in self.sections for row in section]

    def strength(self, cell: Cell, section: int) -> float | None:
        """Return the strength of a cell's colour, from -1 to 1, if it has one."""
        is_shaded = self.full_shade and not section
        return cell.value / self.full_shade if is_shaded and isinstance(cell, Number) else None

    def column_pieces(self) -> list[list[int]]:
        """Divide the columns into tables that fit a printed page. Each repeats those of text."""
        left, width = self.text_columns, len(self.header)
        count = math.ceil((width - left) / _MOST_NUMBER_COLUMNS) or 1
        step = math.ceil((width - left) / count) or 1
        starts = range(left, left + count * step, step)
        return [[*range(left), *range(start, min(start + step, width))] for start in starts]

    @property
    def legend(self) -> dict[str, str]:
        """Its abbreviations, terms and footnotes."""
        starred = [row[0] for row in self.rows if isinstance(row[0], Starred)]
        footnotes = {f"{each.name} *": each.footnote for each in starred}
        return {**self.abbreviations, **self.terms, **footnotes}

    @property
    def full_caption(self) -> str:
        return " ".join([self.caption, *(f"{term}: {text}" for term, text in self.legend.items())])


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], "Figure"]
    caption: str = ""


@dataclass(frozen=True)
class Finding:
    """A paragraph of a verdict. Its first sentence matters most."""

    sentences: Sequence[str]
    code: str = ""
    """The command or call that acts on it."""

    def __str__(self) -> str:
        return " ".join(self.sentences)


@dataclass(frozen=True)
class Verdict:
    findings: Sequence[Finding]
    cautions: Sequence[str] = ()
    """What to know before acting on them."""
    is_list: bool = False
    """Whether the findings answer separate questions, and so are listed."""
    has_points: bool = False
    """Whether each finding's later sentences are separate points, also in a terminal."""
    is_failure: bool = False
    """Whether what was checked did not pass, which a report shows at a glance."""

    @property
    def paragraphs(self) -> list[str]:
        return [*map(str, self.findings), *self.cautions]

    @property
    def code(self) -> str:
        return "\n".join(each.code for each in self.findings if each.code)

    def __str__(self) -> str:
        texts = [
            f"{each}\n\nTo run it:\n{each.code}" if each.code else str(each)
            for each in self.findings
        ]
        return ("\n" if self.is_list else "\n\n").join([*texts, *self.cautions])


@dataclass(frozen=True)
class Section:
    """A part of a report. Its contents are shown in this order."""

    title: str = ""
    text: str = ""
    charts: Sequence[Chart] = ()
    sheets: Sequence[Sheet] = ()
    points: Sequence[str] = ()
    code: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Document:
    title: str
    subject: str
    verdict: Verdict
    evidence: Callable[[], Iterable[Section]]
    """Makes the full report's sections, which take longer than a terminal should wait."""
    brief: Sequence[Section] = ()
    """What the terminal shows above the verdict."""
    warnings: Sequence[str] = ()

    @cached_property
    def sections(self) -> list[Section]:
        """The evidence, less the sections that hold nothing."""
        return [s for s in self.evidence() if s.charts or s.sheets or s.points or s.facts]


def run_document(
    run: Run,
    title: str,
    subject: str,
    verdict: Verdict,
    *,
    evidence: Callable[[], Iterable[Section]],
    scope: str,
    brief: Sequence[Section] = (),
    notes: Sequence[str] = (),
    setbacks: Sequence[str] = (),
    brief_notes: Sequence[str] | None = None,
) -> Document:
    """A study's report, opened and closed as all are.

    `scope` says what the verdict does not show, and `setbacks` what was skipped or failed.
    The terminal shows the notes and setbacks too, unless `brief_notes` takes their place.
    """
    manifest, partial = run.manifest, [partial_note(run)] if run.missing else []
    warnings = list(partial)
    if run.table["status"].eq("failed").any():
        warnings.append("Part of this run failed: see “Skipped or failed”.")
    repeating = "Timings aside, the same data, seed and versions give the same results."
    if not manifest.command:
        repeating += " This folder does not record its command."
    facts = {name: text for name, value in manifest.settings.items() if (text := shown(value))}
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    facts |= {"seed": str(manifest.seed), "versions": versions}
    closing = [
        Section(
            "Skipped or failed", points=[*partial, *setbacks] or ["Nothing was skipped or failed."]
        ),
        Section("Caveats", points=[scope, *notes, *manifest.notices]),
        Section("Repeat this run", repeating, code=manifest.command, facts=facts),
    ]
    points = [*notes, *setbacks] if brief_notes is None else brief_notes
    brief = [Section(text="".join(partial)), *brief, Section("Notes", points=points)]
    return Document(title, subject, verdict, lambda: [*evidence(), *closing], brief, warnings)


def partial_note(run: Run) -> str:
    planned = len(run.parts) + run.missing
    return f"This run is partial: {run.missing:,} of {planned:,} results are missing."


def shown(setting: object) -> str:
    """A stored setting as text, which is empty if it was left unset."""
    if isinstance(setting, list):
        return ", ".join(map(shown, setting)) if any(each is not None for each in setting) else ""
    if isinstance(setting, dict):
        return "; ".join(f"{name} = {shown(value)}" for name, value in setting.items())
    return "" if setting is None else shortened(str(setting), 300)
