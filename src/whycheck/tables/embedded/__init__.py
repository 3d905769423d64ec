"""The tables that come with whycheck, and need no file.

These are the MONK's problems (Thrun), tic-tac-toe endgames (Aha), Ljubljana's breast cancer table,
and simulated network flows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from whycheck._arrays import Indices, Mask

_MONK_SIZES = {"a1": 3, "a2": 3, "a3": 2, "a4": 3, "a5": 4, "a6": 2}
SQUARES = [*map("_".join, product(("top", "middle", "bottom"), ("left", "middle", "right")))]
LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
_BLANK = "b"

GROUPS = {end: [f"{end}_{octet}" for octet in range(1, 5)] for end in ("source", "destination")}
_EACH_CLASS = 2_048
_SECONDS_A_DAY = 86_400
_WEEKDAYS = {
    "Mon": 0.18,
    "Tue": 0.18,
    "Wed": 0.18,
    "Thu": 0.18,
    "Fri": 0.16,
    "Sat": 0.06,
    "Sun": 0.06,
}
_PROTOCOLS = {"ICMP": 0.15, "UDP": 0.35, "TCP": 0.5}
_SERVICE_PORTS = {22: 0.05, 25: 0.05, 53: 0.2, 80: 0.25, 123: 0.05, 443: 0.35, 445: 0.05}
# Rare flags, and lone ones, are commoner than on a real network: a model has to see each decide.
_FLAGS = {"urg": 0.12, "ack": 0.28, "psh": 0.18, "rst": 0.12, "syn": 0.15, "fin": 0.15}
_FLAG_COUNTS = {0: 0.35, 1: 0.3, 2: 0.17, 3: 0.1, 4: 0.05, 5: 0.02, 6: 0.01}


def monk1() -> pd.DataFrame:
    return _monk(lambda rows: (rows.a1 == rows.a2) | (rows.a5 == 1))


def monk2() -> pd.DataFrame:
    return _monk(lambda rows: (rows == 1).sum(axis=1) == 2)


def monk3() -> pd.DataFrame:
    return _monk(lambda rows: ((rows.a5 == 3) & (rows.a4 == 1)) | ((rows.a5 != 4) & (rows.a2 != 3)))


def tic_tac_toe() -> pd.DataFrame:
    """Every board on which a game can end, x having moved first. Positive where x has won."""
    playing, ended = {_BLANK * len(SQUARES)}, set[str]()
    for player in "xoxoxoxox":
        played = {
            board[:square] + player + board[square + 1 :]
            for board in playing
            for square, mark in enumerate(board)
            if mark == _BLANK
        }
        ended |= {board for board in played if _has_won(player, board) or _BLANK not in board}
        playing = played - ended
    rows = [[*board, "positive" if _has_won("x", board) else "negative"] for board in sorted(ended)]
    return pd.DataFrame(rows, columns=[*SQUARES, "class"]).astype("category")


def _monk(concept: Callable[[pd.DataFrame], "pd.Series[bool]"]) -> pd.DataFrame:
    """Every combination of levels, once."""
    levels = (range(1, size + 1) for size in _MONK_SIZES.values())
    rows = pd.DataFrame(product(*levels), columns=list(_MONK_SIZES))
    rows["class"] = concept(rows).astype("int64")
    return rows.astype("category")


def _has_won(player: str, board: str) -> bool:
    return any(board[a] == board[b] == board[c] == player for a, b, c in LINES)


def breast_cancer() -> pd.DataFrame:
    """The Ljubljana breast cancer table, from the UCI repository (DOI 10.24432/C51P4M).

    It was obtained from the University Medical Centre, Institute of Oncology, Ljubljana. Thanks go
    to M. Zwitter and M. Soklic for providing the data; they are to be cited wherever it is used.
    """
    with (files("whycheck.tables.embedded") / "breast-cancer.csv").open("rb") as file:
        frame = pd.read_csv(file).astype("category")
    for name in ("age", "tumor-size", "inv-nodes"):
        levels = sorted(frame[name].cat.categories, key=lambda text: int(text.split("-")[0]))
        frame[name] = frame[name].cat.reorder_categories(levels, ordered=True)
    frame["deg-malig"] = frame["deg-malig"].cat.as_ordered()
    return frame


def flows() -> pd.DataFrame:
    """Simulate flows with the attributes and the rule of Tritscher et al. (2020), always the same.

    Only TCP may set flags. The other attributes are drawn apart from the protocol and the flags, so
    that none of them can stand in for those that decide the class.
    """
    rng = np.random.default_rng(0)
    # About a third of the draws are invalid, so this leaves plenty of each class.
    count = 5 * _EACH_CLASS
    protocol = _draw(_PROTOCOLS, count, rng)
    flags = _draw_flags(count, rng)
    valid = (protocol == "TCP") | ~flags.any(axis=1)
    drawn = _draw_traffic(count, rng).assign(protocol=protocol)
    drawn[list(_FLAGS)] = flags
    drawn["class"] = pd.Categorical(np.where(valid, "valid", "invalid"))
    kept = drawn.drop_duplicates().groupby("class", observed=True).head(_EACH_CLASS)
    # Valid flows fill their half first, which would leave only invalid ones at the end.
    return kept.sample(frac=1, random_state=rng).reset_index(drop=True)


def _draw_traffic(count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Requests from an office's clients to servers, and the replies, mostly in working hours."""
    working = rng.random(count) < 0.8
    hours = np.where(working, rng.normal(13, 2.5, count), rng.uniform(0, 24, count))
    packets = np.ceil(rng.lognormal(0.7, 1.1, count)).clip(max=200).astype(np.int64)
    seconds_a_packet = rng.lognormal(-2.5, 1.2, count).clip(max=1)
    bytes_a_packet = rng.lognormal(5, 0.9, count).clip(54, 1_514)

    client = np.column_stack([_draw_local(count, rng), rng.integers(32_768, 61_000, count)])
    outside = rng.integers([11, 0, 0, 1], [100, 256, 256, 255], (count, 4))
    address = np.where(rng.random((count, 1)) < 0.6, outside, _draw_local(count, rng))
    server = np.column_stack([address, _draw(_SERVICE_PORTS, count, rng)])
    request = rng.random((count, 1)) < 0.5
    ends = np.where(request, np.hstack([client, server]), np.hstack([server, client]))
    end_columns = [name for end, octets in GROUPS.items() for name in (*octets, f"{end}_port")]

    return pd.DataFrame(
        {
            "weekday": _draw(_WEEKDAYS, count, rng),
            "time": (hours * 3_600).astype(np.int64) % _SECONDS_A_DAY,
            "duration": ((packets - 1) * seconds_a_packet).round(3),
            **dict(zip(end_columns, ends.T, strict=True)),
            "packets": packets,
            "bytes": (packets * bytes_a_packet).astype(np.int64),
        }
    )


def _draw_local(count: int, rng: np.random.Generator) -> Indices:
    """The octets of addresses in a few private subnets."""
    return rng.integers([192, 168, 1, 2], [192, 168, 4, 30], (count, 4), endpoint=True)


def _draw_flags(count: int, rng: np.random.Generator) -> Mask:
    """How many flags are set, then which: the first to arrive in a race, each at its own rate."""
    arrivals = rng.exponential(size=(count, len(_FLAGS))) / list(_FLAGS.values())
    places = arrivals.argsort(axis=1).argsort(axis=1)
    return np.asarray(places < _draw(_FLAG_COUNTS, count, rng)[:, None])


def _draw(shares: Mapping[Any, float], count: int, rng: np.random.Generator) -> Any:
    """Draw keys by their shares. Texts come as categories."""
    drawn = rng.choice(list(shares), count, p=list(shares.values()))
    return pd.Categorical(drawn, categories=list(shares)) if drawn.dtype.kind == "U" else drawn


@dataclass(frozen=True)
class Embedded:
    load: Callable[[], pd.DataFrame]
    """Gives a new, typed frame on each call."""
    description: str
    """One line, with the credit."""
    notices: tuple[str, ...] = ()
    target: ClassVar[str] = "class"
    """The last column, which is a category."""


EMBEDDED: dict[str, Embedded] = {
    "monk1": Embedded(monk1, "MONK's problem 1: a1 equals a2, or a5 is 1 (Thrun)"),
    "monk2": Embedded(monk2, "MONK's problem 2: exactly two attributes are 1 (Thrun)"),
    "monk3": Embedded(monk3, "MONK's problem 3, without its label noise (Thrun)"),
    "tic_tac_toe": Embedded(tic_tac_toe, "The 958 endgames: did x win? (Aha)"),
    "flows": Embedded(
        flows,
        "4,096 simulated network flows, half of them valid (after Tritscher et al.)",
        notices=(
            "`flows` is simulated. It has the attributes and the rule of the flows of Tritscher "
            "et al., but none of their rows, so its scores need not match theirs.",
        ),
    ),
    "breast-cancer": Embedded(
        breast_cancer,
        "Recurrence in 286 patients (Zwitter and Soklic, Institute of Oncology, Ljubljana)",
    ),
}
