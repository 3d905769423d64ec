"""Small models and cases, and slow statements of definitions to check the fast code against."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd

from whycheck.explainers.registry import resolve_explainers
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.models.model import Model, Outputs
from whycheck.models.network import Network, NetworkModel
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings
from whycheck.tables.encoding import signed_encoding
from whycheck.tables.table import Table

SMALL = {"rule": "f1 and f2", "features": 8, "repeats": 1, "folds": 2, "jobs": 1}
SMALL_FLAGS = ["--rule", "f1 and f2", "--features", 8, "--repeats", 1, "--folds", 2, "--jobs", 1]


class FunctionModel:
    """Class 1 gets `function(inputs)` and class 0 its negative. Logs what it is asked."""

    def __init__(self, function):
        self.function, self.log = function, []

    def logits(self, inputs):
        self.log.append(inputs.copy())
        values = np.asarray(self.function(inputs), dtype=float)
        return np.stack([-values, values], axis=1)

    probabilities = logits


def random_network(inputs, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    shapes = list(pairwise([inputs, 12, 12, 12, classes]))
    return Network(
        tuple(rng.normal(size=shape) * np.sqrt(2 / shape[0]) for shape in shapes),
        tuple(rng.normal(size=shape[1]) * 0.3 for shape in shapes),
    )


def boolean_frame(features):
    names = [f"f{n + 1}" for n in range(features)]
    return pd.DataFrame(list(product([0, 1], repeat=features)), columns=names)


def mixed_frame(rows=300, seed=0):
    """A one-hot block, a two-column number, two numbers and two flags; and its groups."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(np.eye(3)[rng.integers(3, size=rows)], columns=["red", "green", "blue"])
    frame[["x", "y0", "size", "age"]] = rng.random((rows, 4))
    frame[["on", "big"]] = rng.random((rows, 2)) < [0.8, 0.5]
    return frame, {"colour": ["red", "green", "blue"], "place": ["x", "y0"]}


def make_case(model, frame, rows, *, groups=None, training=slice(None), targets=None):
    table = Table.from_frame(frame, groups)
    encoding = signed_encoding(table, table.codes[training])
    outputs = model.logits(encoding.transform(table.codes[rows]))
    return Case(
        Queries(model_of(model, encoding)),
        table.attributes,
        rows=table.codes[rows],
        targets=outputs.argmax(axis=1) if targets is None else np.full(len(outputs), targets),
        training=table.codes[training],
        seed=0,
    )


def trained_case(suite, rows, **settings):
    plan = plan_bench(BenchSettings.of({"suite": suite, "max_rows": 5 * rows, **settings}))
    return plan.tasks[0].train().case


def explain(spec, case, seed=0):
    [explainer] = resolve_explainers([spec])
    return explainer.explain(case, np.random.default_rng(seed)).values


def shapley_by_definition(worth, players):
    values = np.zeros(players)
    for player in range(players):
        others = [other for other in range(players) if other != player]
        for size in range(players):
            for coalition in combinations(others, size):
                gain = worth({*coalition, player}) - worth(set(coalition))
                values[player] += gain / (players * math.comb(players - 1, size))
    return values


def interactions_by_definition(worth, players):
    """The Shapley interaction index of each pair, as Grabisch and Roubens define it."""
    known, indices = cache(lambda *present: worth(set(present))), []
    for one, other in combinations(range(players), 2):
        rest, total = set(range(players)) - {one, other}, 0
        for size in range(players - 1):
            weight = math.factorial(size) * math.factorial(players - size - 2)
            for coalition in combinations(rest, size):
                both, first, second, neither = (
                    known(*sorted((*coalition, *added)))
                    for added in ((one, other), (one,), (other,), ())
                )
                total += weight * (both - first - second + neither) / math.factorial(players - 1)
        indices.append(total)
    return np.array(indices)


def whole_background_values(predict, rows, background):
    """Shapley values by brute force: every coalition, with every background row."""
    width, values = rows.shape[1], []
    coalitions = [set(each) for n in range(width + 1) for each in combinations(range(width), n)]
    for position in range(len(rows)):
        worth = {}
        for present in coalitions:
            own = {rows.columns[n]: rows.iloc[position, n] for n in present}
            worth[frozenset(present)] = np.mean(predict(background.assign(**own)))
        values.append(shapley_by_definition(lambda each, of=worth: of[frozenset(each)], width))
    return np.array(values)


def flip_scores_by_definition(classes, row):
    flip_sets = {
        frozenset(np.flatnonzero(np.array(state) != row))
        for state in np.ndindex(classes.shape)
        if classes[state] != classes[tuple(row)]
    }
    minimal = [one for one in flip_sets if not any(other < one for other in flip_sets)]
    return [max((1 / len(s) for s in minimal if n in s), default=0) for n in range(len(row))]


def without_timings(table):
    return table[table["metric"] != "seconds"].reset_index(drop=True)


def assert_same_results(first, second):
    pd.testing.assert_frame_equal(
        without_timings(first.table), without_timings(second.table), check_exact=True
    )


def by_definition(predict, row, background):
    def worth(present):
        mixed = background.copy()
        for position in present:
            mixed.isetitem(position, row.iloc[[0] * len(mixed), position].array)
        return np.mean(predict(mixed))

    return shapley_by_definition(worth, row.shape[1])


@dataclass(frozen=True, eq=False, kw_only=True)
class _OfFunction(Model):
    function: FunctionModel

    def at_inputs(self, inputs, output="probability"):
        return (self.function.logits if output == "logit" else self.function.probabilities)(inputs)


def model_of(source, encoding):
    """A network or a function of encoded rows, as a model."""
    if isinstance(source, Network):
        return NetworkModel.of(source, encoding)
    return _OfFunction(function=source, encoding=encoding, outputs=Outputs.of_classes(2))
