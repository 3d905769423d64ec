"""How one attribute moves a model's output, in the user's own terms and by the real model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats
from whycheck._errors import counted, listed, percent, shortened
from whycheck.explaining.attributions.values import some_background
from whycheck.explaining.attributions.wording import Digits
from whycheck.explaining.labels import Labels
from whycheck.explaining.prepared import CodedRows
from whycheck.explaining.reasons.wording import facts, moves
from whycheck.explaining.units import PROBABILITY, output_name, raw_name
from whycheck.proofs.effects import Effect, Effects, Move, Way
from whycheck.proofs.oracle import Prover
from whycheck.tables.discretizer import Rows
from whycheck.tables.scales import scale_of

Direction = Literal["up", "down", "none", "both", "unknown"]
_DIRECTIONS: dict[tuple[bool | None, bool | None], Direction] = {
    (True, True): "both",
    (True, False): "up",
    (None, False): "up",
    (False, True): "down",
    (False, None): "down",
    (False, False): "none",
}


class Example(NamedTuple):
    """Two rows that differ in one attribute."""

    frame: pd.DataFrame
    """As the model takes them."""
    row: Any
    """The label of the table's row that the first is, or None if it is made up."""
    others: str
    """The values that they share."""
    move: str
    outputs: tuple[float, float]

    def sentence(self, output: str, *, shows_row: bool = True) -> str:
        before, after = map(Digits.for_size(abs(np.diff(self.outputs)[0]) * 10).plain, self.outputs)
        change = f"{self.move}, and the {output} goes from {before} to {after}."
        if self.row is not None:
            return f"For example, in row {self.row}, {change}"
        if shows_row and self.others:
            return f"For example, take a row with {self.others}: {change}"
        return f"For example, in a made-up row, {change}"


class Moving(NamedTuple):
    """Whether the output can move one way, and how far it does in the table's rows."""

    is_possible: bool | None
    sizes: Floats
    """For each row, the largest such move from its own value; NaN if it was not tried."""
    example: Example | None
    output: str

    @property
    def tried(self) -> int:
        return int(np.isfinite(self.sizes).sum())

    @property
    def moved(self) -> int:
        return int((self.sizes > 0).sum())


@dataclass(frozen=True)
class Influence:
    """What is known of the ways in which an attribute moves the output."""

    name: str
    moving: dict[Way, Moving]
    effect: tuple[float, float] | None
    effect_unit: str
    tries_every_level: bool
    unranked: list[str]
    """The levels that the model knows, and that have no place in the user's order."""
    uncovered: Sequence[str] = ()
    """The attributes of which values that were not tried may give another answer."""

    @classmethod
    def find(
        cls,
        coded: CodedRows,
        prover: Prover,
        frame: pd.DataFrame,
        attribute: int,
        target: int | None,
        ways: Sequence[Way] = ("changes", "rises", "falls"),
    ) -> Self | None:
        """Return None if the real model's outputs refute what was read from it."""
        effects, user, moving = Effects(prover, attribute), coded.coding.given.user, {}
        for way, move in effects.moves(ways, target).items():
            column, example = 1 if target is None else target, None
            if move.pair is not None:
                pair = pair_rows(coded.rows, move.pair, move.row, attribute)
                real = user.over(pair.exact).predict(pair.exact.codes)
                if prover.case.model.confirmed(pair.codes, real) is not prover.case.model:
                    return None
                if way == "changes" and real.shape[1] > 2:
                    column = int(np.ptp(real, axis=0).argmax())
                example = _example(coded, frame, pair, attribute, move, real[:, column])
                # The library's own rounding may hide a very small move.
                example = example if _shows(way, pair, attribute, real[:, column]) else None
            is_possible = True if example else False if move.is_ruled_out else None
            output = output_name(user)
            if user.outputs.kind != "score" or output == PROBABILITY:
                output += f" of class {user.outputs.classes[column]}"
            moving[way] = Moving(is_possible, move.sizes, example, output)
        effect = effects.effect if "changes" in ways else None
        return cls(
            user.table.names[attribute],
            moving,
            effect and (effect.low, effect.high),
            _unit(prover, effect) if effect else "",
            effects.tries_every_level,
            list(user.table.attributes[attribute].names_of(effects.unranked)),
        )

    @property
    def direction(self) -> Direction | None:
        if "rises" not in self.moving:
            return None
        found = self.moving["rises"].is_possible, self.moving["falls"].is_possible
        return _DIRECTIONS.get(found, "unknown")

    def table(self) -> pd.DataFrame:
        lines = {
            way: (each.is_possible, each.moved / each.tried, np.nanmax(each.sizes), each.tried)
            for way, each in self.moving.items()
        }
        columns = ["possible", "share", "largest", "rows"]
        return pd.DataFrame([*lines.values()], [*lines], columns).astype({"possible": "boolean"})

    def sentences(self) -> Iterator[str]:
        """Say the direction, with the rarer way if there are two; and the effect."""
        name, direction = shortened(self.name), self.direction
        if direction:
            rises, falls = self.moving["rises"], self.moving["falls"]
            ways = {
                "up": "never falls",
                "down": "never rises",
                "none": "stays as it is",
                "both": "can rise and can fall",
            }
            if direction == "unknown":
                seen = " can rise" * bool(rises.example) + " can fall" * bool(falls.example)
                unseen = "fall" if rises.example else "rise" if falls.example else "move"
                yield (
                    f"As {name} rises, the {rises.output}{seen or ' was not seen to move'}. "
                    f"It is undecided whether it can {unseen}.{self.why_unranked()}"
                )
            else:
                yield f"As {name} rises, the {rises.output} {ways[direction]}."
            if direction == "both":
                way: Way = "rises" if rises.moved < falls.moved else "falls"
                yield f"It {way} {self.extent_in_rows(way)}. {self.example_of(way)}"
        yield self.effect_in_words()

    def why_unranked(self) -> str:
        levels = listed(self.unranked, 5)
        return f" The model also knows {levels}, which the order of levels lacks." * bool(levels)

    def extent_in_rows(self, way: Way) -> str:
        """Say in what share of the real rows the output moves that way, and how far."""
        moving = self.moving[way]
        rows = counted(moving.tried, "row")
        rows = f"the table's {rows}" if moving.tried == len(moving.sizes) else f"a sample of {rows}"
        if not moving.moved:
            seen = "not in" if self.tries_every_level else "was not seen to in"
            return f"in some possible rows, but {seen} {rows}"
        largest = Digits.for_size(size := np.nanmax(moving.sizes)).plain(size)
        share = "at least " * (not self.tries_every_level) + share_text(moving.moved / moving.tried)
        return f"in {share} of {rows}, by up to {largest}"

    def example_of(self, way: Way, *, shows_row: bool = True) -> str:
        moving = self.moving[way]
        return moving.example.sentence(moving.output, shows_row=shows_row) if moving.example else ""

    def effect_in_words(self) -> str:
        assert self.effect is not None
        (low, high), start = self.effect, f"{shortened(self.name)} alone"
        if not high:
            return f"{start} cannot move the {self.effect_unit} at all."
        digits = Digits.for_size((low or high) / 10 if np.isfinite(high) else low)
        least, most = digits.plain(low), digits.plain(high)
        if low < high and (unit := digits.least):
            # Outward, so that they are still bounds.
            least = digits.plain(np.floor(low / unit) * unit)
            most = digits.plain(np.ceil(high / unit) * unit)
        can_move = f"{start} can move the {self.effect_unit}"
        if np.isinf(high):
            seen = f"{can_move} by {least}" if low else f"{start} was not seen to matter"
            return f"{seen}. No upper bound is known."
        if least == most:
            return f"{can_move} by up to {most}."
        return f"The most that {can_move} is between {least} and {most}."


def share_text(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{percent(share)}%"


def pair_rows(rows: Rows, pair: Codes, position: int | None, attribute: int) -> Rows:
    """Give a pair the very numbers of the row that its first is, if any."""
    numbers = np.full(pair.shape, np.nan)
    if position is not None:
        numbers[:], numbers[1, attribute] = rows.numbers[position], np.nan
    return Rows(rows.attributes, pair, numbers)


def _shows(way: Way, pair: Rows, attribute: int, outputs: Floats) -> bool:
    places = scale_of(pair.exact.attributes[attribute])
    if way == "changes" or places is None:
        return bool(np.ptp(outputs))
    slope = np.sign(np.diff(outputs)) * np.sign(np.diff(places[pair.exact.codes[:, attribute]]))
    return bool(slope == (1 if way == "rises" else -1))


def _example(
    coded: CodedRows, frame: pd.DataFrame, pair: Rows, attribute: int, move: Move, outputs: Floats
) -> Example:
    user, codes = coded.coding.given.user.over(pair.exact), pair.exact.codes
    labels = Labels(pair.exact, user.outputs, frame.index[:0], frame.columns)
    return Example(
        user.frame(codes),
        None if move.row is None else frame.index[move.row],
        facts(labels, codes[0], np.arange(codes.shape[1]) != attribute),
        moves(labels, *codes),
        (outputs[0], outputs[1]),
    )


def _unit(prover: Prover, effect: Effect) -> str:
    case, model = prover.case, prover.case.model.with_log_odds()
    assert case.user is not None
    if effect.output != "raw":
        return output_name(case.user)
    rows = some_background(case)
    return raw_name(case.user, model.predict(rows, "raw"), model.predict(rows))
