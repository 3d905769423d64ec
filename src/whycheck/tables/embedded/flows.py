"""Simulated network flows, with the attributes and the rule of Tritscher et al. (2020).

Only TCP may set flags. The other attributes are drawn apart from the protocol and the flags, so
that none of them can stand in for those that decide the class.
"""

import numpy as np
import pandas as pd

from whycheck._arrays import Indices, Mask

GROUPS = {end: [f"{end}_{octet}" for octet in range(1, 5)] for end in ("source", "destination")}

_SEED = 0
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


def flows() -> pd.DataFrame:
    """The same 2,048 valid and 2,048 invalid flows on every call."""
    rng = np.random.default_rng(_SEED)
    # About a third of the draws are invalid, so this leaves plenty of each class.
    count = 5 * _EACH_CLASS
    protocol = _draw_category(_PROTOCOLS, count, rng)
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
    server = np.column_stack([address, _draw_number(_SERVICE_PORTS, count, rng)])
    request = rng.random((count, 1)) < 0.5
    ends = np.where(request, np.hstack([client, server]), np.hstack([server, client]))
    end_columns = [name for end, octets in GROUPS.items() for name in (*octets, f"{end}_port")]

    return pd.DataFrame(
        {
            "weekday": _draw_category(_WEEKDAYS, count, rng),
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
    return np.asarray(places < _draw_number(_FLAG_COUNTS, count, rng)[:, None])


def _draw_number(shares: dict[int, float], count: int, rng: np.random.Generator) -> Indices:
    return rng.choice(list(shares), count, p=list(shares.values()))


def _draw_category(
    shares: dict[str, float], count: int, rng: np.random.Generator
) -> pd.Categorical:
    levels = list(shares)
    return pd.Categorical(rng.choice(levels, count, p=list(shares.values())), categories=levels)
