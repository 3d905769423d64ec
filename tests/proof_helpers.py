"""Every query's answer by brute force, through nothing but the model's own `predict`."""

from itertools import combinations, compress

import numpy as np
import pandas as pd
import pytest

import whycheck as wc
from whycheck.models.sums import SumModel
from whycheck.proofs import effects, provers


def same(values, value):
    values = np.asarray(values, dtype=object)
    return pd.isna(values) if pd.isna(value) else values == value


def _holds(column, values):
    distinct = np.asarray(column.drop_duplicates(), dtype=object)
    return np.array([same(distinct, each).any() for each in values])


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
        self.rows = pd.DataFrame(mixes, copy=False)
        self._objects = [np.asarray(each, dtype=object) for each in self.values]
        self.classes = np.reshape(predict(self.rows), places.shape[1:])

    def place(self, row):
        pairs = zip(self.names, self._objects, strict=True)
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


def _intervals(changes):
    lines = zip(changes["attribute"], changes["low"], changes["high"], strict=True)
    return compress(lines, changes["has_room"].notna())


def assert_reasons_are_right(
    why, predict, rows, background, fixed=(), only=None, count=3, training=None, room=False
):
    """Gives the largest flip size, so that a caller can see that the case was no trivial one.

    Unless numbers were asked to have `room`, none may move further than it must.
    """
    new = why.changes.groupby("attribute")["new"].agg(list).to_dict()
    for name, *ends in _intervals(why.changes):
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
    for name, old, new in zip(change["attribute"], change["old"], change["new"], strict=True):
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
    for name, low, high in _intervals(change):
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
    """Gives the answer, and whether a row of the table showed it.

    `model` may be an `Explainer` against the table, which spares reading the model again.
    """
    if isinstance(model, wc.Explainer):
        test = model.depends(table, on=on)
    else:
        test = wc.depends(model, table, background=table, on=on, **settings)
    world, axis = (
        Everything(predict, table, table[:0], test.ranges_over, training),
        list(table).index(on),
    )
    varies = (world.classes != world.classes.take([0], axis)).any(axis, keepdims=True)
    varies = np.broadcast_to(varies, world.classes.shape)
    assert test.answer == ("yes" if varies.any() else "no")
    assert test.rows.tolist() == [varies[world.place(row)] for row in table.to_dict("records")]
    assert (test.example is None) == (test.answer == "no")
    if test.example is not None:
        assert len(set(np.ravel(predict(test.example)))) == 2
        assert test.example.drop(columns=on).duplicated().tolist() == [False, True]
    return test.answer, bool(test.rows.any())


def only_by_search(monkeypatch):
    """Leave directions and effects to the search: no rows are enumerated, and none climb."""
    monkeypatch.setattr(effects.Effects, "_is_small", False)
    monkeypatch.setattr(effects, "_MIXES", 1)
    monkeypatch.setattr(effects, "_PASSES", 0)


def _outputs_and_target(model):
    names = ("predict_proba", "decision_function", "predict")
    outputs = next(getattr(model, name) for name in names if hasattr(model, name))
    return outputs, None if outputs == model.predict else model.classes_[-1]


def explainer_of_influence(model, background):
    return wc.Explainer(model, background, prepare=False, target=_outputs_and_target(model)[1])


def assert_influence_is_right(model, rows, background, on, training=None, raw=None, explainer=None):
    """Check a direction, an effect and the rows' moves. Tell whether all are settled exactly.

    An `explainer` from `explainer_of_influence` spares reading the model again.
    """
    outputs, target = _outputs_and_target(model)
    if explainer:
        test = explainer.depends(rows, on=on)
    else:
        test = wc.depends(model, rows, background=background, on=on, target=target)
    axis, both = list(rows).index(on), pd.concat([background, rows])

    def over_all(score):
        """Return the attribute's values, in order, x all mixes of the others x columns."""
        scores = np.reshape(score(world.rows), (*world.classes.shape, -1)).astype(np.float64)
        scores = np.moveaxis(scores[np.ix_(*world.proven)], axis, 0)
        return scores.reshape(len(scores), -1, scores.shape[-1])

    world = Everything(lambda grid: grid.index, both, rows[:0], test.ranges_over, training)
    values, curves = (
        world.values[axis][world.proven[axis]].reset_index(drop=True),
        over_all(outputs),
    )
    noise = 1e-6 * abs(curves).max()

    moves = {"changes": np.ptp(curves, axis=0).max()}
    if values.dtype.kind in "iuf" and (
        target is not None or len(getattr(model, "classes_", "")) < 3
    ):
        steps = np.diff(curves[values.dropna().sort_values().index, :, -1], axis=0)
        moves |= {"rises": steps.max(initial=0), "falls": (-steps).max(initial=0)}
    assert list(test.moves.index) == list(moves)
    for way, size in moves.items():
        if test.moves["possible"].isna()[way]:
            continue
        assert size > 0 if test.moves["possible"][way] else size <= noise, way
        assert (way in test.pairs) == test.moves["possible"][way]
    for way, pair in test.pairs.items():
        assert pair.drop(columns=on).duplicated().tolist() == [False, True]
        gaps = np.diff(np.reshape(outputs(pair), (2, -1)), axis=0)[0]
        slope = gaps.any() if way == "changes" else gaps[-1] * np.diff(pair[on])[0]
        assert slope < 0 if way == "falls" else slope > 0
    if "falls" in moves:
        rises, falls = (moves[way] > noise for way in ("rises", "falls"))
        claims = {"up": not falls, "down": not rises, "none": not (rises or falls)}
        assert claims.get(test.direction, True)
        others = pd.concat([rows.assign(**{on: value}) for value in values.dropna()])
        gaps = np.reshape(outputs(others), (values.count(), len(rows), -1))[..., -1]
        gaps = gaps - np.reshape(outputs(rows), (len(rows), -1))[:, -1]
        sides = np.nan_to_num(np.sign(np.subtract.outer(values.dropna().values, rows[on].values)))
        drops = (-gaps * sides).max(axis=0).clip(0)
        assert (drops > noise).mean() <= test.moves["share"]["falls"] <= (drops > 0).mean()
        assert test.moves["largest"]["falls"] == pytest.approx(drops.max(), abs=noise)

    scores = {"prediction" if target is None else "probability": curves}
    if raw:
        scores[test.effect_unit] = over_all(raw)
    elif test.effect_unit == "log-odds":
        scores["log-odds"] = np.log(curves[..., 1:] / curves[..., :1])
    elif test.effect_unit == "log of the prediction":
        scores[test.effect_unit] = np.log(curves)
    if (score := scores.get(test.effect_unit)) is not None:
        largest, slack = np.ptp(score, axis=0).max(), 2e-5 * abs(score).max()
        assert test.effect[0] - slack <= largest <= test.effect[1] + slack
    return test.effect[0] == test.effect[1] and not test.moves["possible"].isna().any()


def misread_the_boundary(monkeypatch, bias):
    """Make whycheck's reading of a sum favour the second class, while the model stays as it is."""
    decision_rule = SumModel.decision_rule

    def biased(self, cut):
        found = decision_rule(self, cut)
        return found._replace(offsets=found.offsets + np.array([0, bias]))

    monkeypatch.setattr(SumModel, "decision_rule", biased)
    # The check of the boundary would see this first.
    monkeypatch.setattr(provers, "checked_rule", lambda model, user: model.decision_rule(None))
