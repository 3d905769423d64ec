"""Every query's answer by brute force, through nothing but the model's own `predict`."""

from itertools import combinations

import numpy as np
import pandas as pd

import whycheck as wc


def same(values, value):
    values = pd.Series(values, dtype=object)
    return (values.isna() if pd.isna(value) else values.eq(value)).to_numpy()


def _holds(column, values):
    return np.array([same(column, each).any() for each in values])


def _numbers_around(column):
    """Numbers on, between and beyond those of training, where any threshold of a tree lies."""
    known = np.unique(column.dropna())
    if column.dtype.kind in "iu":
        return np.arange(known[0] - 1, known[-1] + 2)
    return np.r_[known, (known[1:] + known[:-1]) / 2, known[0] - 9, known[-1] + 9]


class Everything:
    """The class of every mix of the background's values, some rows' own, and what proofs claim.

    `claims` is a result's `ranges_over`, and `training` has the values that the model knows.
    """

    def __init__(self, predict, background, rows, claims=None, training=None, new=None):
        self.names, both = list(background), pd.concat([background, rows], ignore_index=True)
        self.values, self.seen, self.proven, self.offered, self.is_rounded = [], [], [], [], []
        for name, column in both.items():
            claim, more = "" if claims is None else claims[name], list((new or {}).get(name, ()))
            is_whole, is_number = claim.startswith("any"), column.dtype.kind in "iuf"
            known = (background if training is None else training)[name]
            if is_whole:
                more += list(_numbers_around(known) if is_number else known.dropna().unique())
                more += [np.nan] * claim.endswith("none")
            values = pd.concat([column, pd.Series(more).astype(column.dtype)]) if more else column
            self.values.append(values := values.drop_duplicates().reset_index(drop=True))
            self.seen.append(seen := _holds(background[name], values))
            present = values.notna().to_numpy() if is_number else _holds(known.dropna(), values)
            gap = values.isna().to_numpy() & claim.endswith("none")
            self.proven.append(seen | ((present | gap) & is_whole))
            is_ranged = is_whole or claim.endswith("range")
            if is_ranged and is_number:
                seen = seen | values.between(background[name].min(), background[name].max())
            self.offered.append(np.asarray(seen))
            self.is_rounded.append(is_ranged)
        places = np.indices([len(each) for each in self.values])
        mixes = {
            name: each.array[place.ravel()]
            for name, each, place in zip(both, self.values, places, strict=True)
        }
        self.classes = np.reshape(predict(pd.DataFrame(mixes)), places.shape[1:])

    def place(self, row):
        pairs = zip(self.names, self.values, strict=True)
        return tuple(int(same(values, row[name]).argmax()) for name, values in pairs)

    def allowed(self, place, fixed=(), only=None, *, for_changes=False):
        masks, choices = [], self.offered if for_changes else self.proven
        for name, values, seen, own in zip(self.names, self.values, choices, place, strict=True):
            mask, limit = seen & (name not in fixed), (only or {}).get(name)
            if isinstance(limit, str):
                mask &= values > values[own] if limit == "up" else values < values[own]
            elif limit is not None:
                mask &= np.any([same(values, each) for each in limit], axis=0)
            masks.append(np.asarray(mask) | (np.arange(len(values)) == own))
        return masks

    def flips(self, place, free, allowed):
        axes = [np.flatnonzero(allowed[n]) if n in free else [own] for n, own in enumerate(place)]
        return (self.classes[np.ix_(*axes)] != self.classes[place]).any()

    def minimal_sets(self, place, allowed):
        found = []
        for size in range(1, len(place) + 1):
            for free in map(set, combinations(range(len(place)), size)):
                if not any(each <= free for each in found) and self.flips(place, free, allowed):
                    found.append(free)
        return found


def assert_reasons_are_right(
    why, predict, rows, background, fixed=(), only=None, count=3, training=None, room=False
):
    """Gives the largest flip size, so that a caller can see that the case was no trivial one.

    Unless numbers were asked to have `room`, none may move further than it must.
    """
    new = why.changes.groupby("attribute")["new"].agg(list).to_dict()
    for name, *ends in why.changes.dropna(subset="has_room")[
        ["attribute", "low", "high"]
    ].to_numpy():
        new[name] += ends
    world = Everything(predict, background, rows, why.ranges_over, training, new)
    every = set(range(rows.shape[1]))
    assert why.proven.all()
    for position, label in enumerate(rows.index):
        place = world.place(rows.astype(object).iloc[position])
        unlimited, limited = (
            world.allowed(place),
            world.allowed(place, fixed, only, for_changes=True),
        )
        assert why.predicted[label] == world.classes[place]

        held = set(np.flatnonzero(why.sufficient.loc[label]))
        assert not world.flips(place, every - held, unlimited)
        assert all(world.flips(place, every - held | {each}, unlimited) for each in held)

        sets = world.minimal_sets(place, unlimited)
        sizes = [min((len(each) for each in sets if n in each), default=0) for n in sorted(every)]
        assert why.flip_size.loc[label].tolist() == sizes

        sets, taken = world.minimal_sets(place, limited), []
        assert why.can_change[label] == bool(sets)
        for _, change in why.changes[why.changes["row"] == label].groupby("option"):
            taken.append({world.names.index(each) for each in change["attribute"]})
            assert taken[-1] in sets
            _assert_is_a_nearest_flip(world, place, change, limited, room)
        assert list(map(len, taken)) == list(map(len, sets))[:count]
        assert len(set(map(frozenset, taken))) == len(taken)
    return why.flip_size.max(axis=None)


def _assert_is_a_nearest_flip(world, place, change, limited, room):
    changed, within = list(place), list(limited)
    distances = {}
    for name, old, new in change[["attribute", "old", "new"]].to_numpy():
        values = world.values[n := world.names.index(name)]
        changed[n] = int(same(values, new).argmax())
        assert same(values, old)[place[n]]
        assert limited[n][changed[n]]
        if values.dtype.kind in "iuf" and not pd.isna(old):
            distances[n] = (values - old).abs().fillna(np.inf).to_numpy()
            within[n] = limited[n] & world.seen[n] & (distances[n] <= distances[n][changed[n]])
            within[n][changed[n]] = True
    assert world.classes[tuple(changed)] == change["becomes"].iloc[0] != world.classes[place]
    box = [[each] for each in changed]
    for name, low, high in change.dropna(subset="has_room")[
        ["attribute", "low", "high"]
    ].to_numpy():
        box[n] = np.flatnonzero(world.values[n := world.names.index(name)].between(low, high))
        assert limited[n][box[n]].all()
    assert (world.classes[np.ix_(*box)] == world.classes[tuple(changed)]).all()
    free = set(np.flatnonzero(np.not_equal(changed, place)))
    for n, distance in () if room else distances.items():
        # A round number may lie a fiftieth of the background's range past the nearest.
        slack = 1e-12 + 0.02 * np.ptp(world.values[n][world.seen[n]].dropna()) * world.is_rounded[n]
        nearer = list(within)
        nearer[n] = within[n] & (distance < distance[changed[n]] - slack)
        nearer[n][place[n]] = True
        assert not world.flips(place, free, nearer)


def assert_dependence_is_right(model, predict, table, on, training=None, **settings):
    """Gives the answer, and whether a row of the table showed it."""
    test = wc.depends(model, table, background=table, on=on, **settings)
    world, axis = (
        Everything(predict, table, table[:0], test.ranges_over, training),
        list(table).index(on),
    )
    varies = (world.classes != world.classes.take([0], axis)).any(axis, keepdims=True)
    varies = np.broadcast_to(varies, world.classes.shape)
    assert test.answer == ("yes" if varies.any() else "no")
    assert test.rows.tolist() == [
        varies[world.place(row)] for _, row in table.astype(object).iterrows()
    ]
    assert (test.example is None) == (test.answer == "no")
    if test.example is not None:
        assert len(set(np.ravel(predict(test.example)))) == 2
        assert test.example.drop(columns=on).duplicated().tolist() == [False, True]
    return test.answer, bool(test.rows.any())
