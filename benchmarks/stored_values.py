"""`verify`: how often it fails sound values, passes damaged ones, and names the cause."""

import warnings
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import catboost
import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost
from default_method import adult_table
from lime.lime_tabular import LimeTabularExplainer
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from timing import reference_file

import whycheck as wc
from whycheck._arrays import Floats
from whycheck.reading.stored_values import read_stored
from whycheck.studies.user_rows import model_and_rows
from whycheck.studies.verify.causes import likely_cause
from whycheck.studies.verify.checks import Checks
from whycheck.studies.verify.layouts import ColumnOwners, layouts_of
from whycheck.studies.verify.plan import examined
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import Reference

TRAINING_ROWS, LIME_ROWS, DAMAGED_EACH = 4_000, 40, 4
LARGE, SHARDS = 4, (0.1, 0.25, 0.5)
"""Two of this many largest attributes are swapped in each of these shares of the rows."""
SMALL = 0.1
"""Damage that moves the values by less than this share of their spread is counted apart."""
MOST_FALSE_ALARMS, MOST_MISSES, LEAST_NAMED = 0.01, 0.03, 0.9
Labelled = tuple[pd.DataFrame, "pd.Series[Any]"]
Examine = Callable[[Floats], Checks]


def from_file(name: str, target: str | None = None) -> Labelled:
    table = wc.read_table(reference_file(name), target=target)
    return table, table.pop(table.attrs["whycheck"]["target"])


def bundled(load: Callable[..., Labelled]) -> Labelled:
    return load(return_X_y=True, as_frame=True)


def monks(number: int) -> Labelled:
    table = pd.read_csv(reference_file(f"uci/monks-{number}.test"), sep=r"\s+", header=None)
    return table.iloc[:, 1:7].add_prefix("a").astype("category"), table[0]


def flows() -> Labelled:
    table = pd.read_csv(reference_file("flows/real_flow.csv")).drop(columns="explanation")
    return table, table.pop("y")


def digits() -> Labelled:
    """Three digits that look alike, by the middle half of their pixels."""
    table, labels = bundled(datasets.load_digits)
    kept = labels.isin([3, 8, 9])
    return table[kept].iloc[:, 16:48].reset_index(drop=True), labels[kept].reset_index(drop=True)


def synthetic() -> Labelled:
    table, labels = datasets.make_classification(9_000, 10, n_informative=5, random_state=0)
    return pd.DataFrame(table).add_prefix("x"), pd.Series(labels)


TABLES: dict[str, Callable[[], Labelled]] = {
    "adult": adult_table,
    "mushroom": lambda: from_file("uci/mushroom.arff"),
    "flows": flows,
    "monks-1": lambda: monks(1),
    "monks-3": lambda: monks(3),
    "wisconsin": lambda: bundled(datasets.load_breast_cancer),
    "digits": digits,
    "students": lambda: from_file("awkward/student-mat.csv", "G3"),
}
REGRESSIONS = ("students",)
FIRST_SEED = 3_000
"""The limits were set on lower seeds. After a change to them, measure on higher ones."""
LIBRARIES = ("lightgbm", "xgboost", "catboost", "catboost with categories", "forest")
WEIGHTED_TABLES = ("adult", "mushroom", "flows", "wisconsin", "digits", "synthetic")
WEIGHTED_LIBRARIES = ("lightgbm", "xgboost", "catboost", "forest", "deep forest")
LEAST_RARE = 12


class Trial(NamedTuple):
    where: str
    adds_up: bool
    kind: str
    cause: str
    """What is wrong, or empty for sound values."""
    damage: float
    passed: bool
    named: str
    is_weighted: bool = False


def with_rare_class(
    table: pd.DataFrame, labels: "pd.Series[Any]", rng: np.random.Generator
) -> Labelled:
    """Thins the smallest class to 1.5% or 5% of the others."""
    rare = rng.permutation(labels.index[labels == labels.value_counts().idxmin()])
    kept = max(LEAST_RARE, int(rng.choice([0.015, 0.05]) * (len(table) - len(rare))))
    return tuple(each.drop(rare[kept:]).reset_index(drop=True) for each in (table, labels))


def split(
    name: str, rows: int, rng: np.random.Generator, is_weighted: bool
) -> tuple[Labelled, pd.DataFrame]:
    """Training rows with their labels, and other rows to explain. Levels become their codes."""
    table, labels = TABLES.get(name, synthetic)()
    if is_weighted:
        table, labels = with_rare_class(table, labels, rng)
    table = table.astype(dict.fromkeys(table.select_dtypes("number"), np.float64))
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].astype("category").cat.codes.astype(np.int64)
    table.attrs = {}
    labels = labels.astype(float) if name in REGRESSIONS else pd.Series(pd.factorize(labels)[0])
    order = rng.permutation(len(table))
    # A class must not be missing from training, or from the older model's part of it.
    first = labels.drop_duplicates().index if name not in REGRESSIONS else []
    order = np.concatenate([order[~np.isin(order, first)], first]).astype(int)
    explained, training = np.split(order, [min(rows, len(table) // 3)])
    training = training[::-1][:TRAINING_ROWS]
    return (table.iloc[training], labels.iloc[training]), table.iloc[explained]


def fitted(
    library: str, training: Labelled, is_regression: bool, seed: int, is_weighted: bool
) -> Any:
    rng = np.random.default_rng(seed)
    trees, depth = int(rng.integers(30, 80)), int(rng.integers(3, 7))
    kinds = {
        "lightgbm": (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor),
        "xgboost": (xgboost.XGBClassifier, xgboost.XGBRegressor),
        "catboost": (catboost.CatBoostClassifier, catboost.CatBoostRegressor),
        "forest": (RandomForestClassifier, RandomForestRegressor),
    }
    more = {
        "lightgbm": {"n_jobs": 1, "verbose": -1},
        "xgboost": {"n_jobs": 1},
        "catboost": {"thread_count": 1, "verbose": 0, "allow_writing_files": False},
        "forest": {},
    }
    weights = None
    if library == "deep forest":
        library, depth = "forest", None
    if is_weighted:
        counts = training[1].value_counts()
        more["lightgbm"]["class_weight"] = more["forest"]["class_weight"] = "balanced"
        more["catboost"]["auto_class_weights"] = "Balanced"
        # As `scale_pos_weight` does, but for any number of classes.
        if library == "xgboost":
            weights = training[1].map(counts.max() / counts)
    if library == "catboost with categories":
        library = "catboost"
        more[library]["cat_features"] = list(training[0].select_dtypes(np.int64))
    kind = kinds[library][is_regression]
    model = kind(n_estimators=trees, max_depth=depth, random_state=seed, **more[library])
    return model.fit(*training, sample_weight=weights)


def own_contributions(library: str, model: Any, rows: pd.DataFrame) -> Floats:
    """The library's path-dependent values, as it gives them."""
    if library == "lightgbm":
        return model.predict(rows, pred_contrib=True)
    if library == "xgboost":
        return model.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True)
    if library.startswith("catboost"):
        pool = catboost.Pool(rows, cat_features=model.get_cat_feature_indices())
        return model.get_feature_importance(pool, type="ShapValues", thread_count=1)
    return path_dependent(model, rows)


def path_dependent(model: Any, rows: pd.DataFrame) -> Floats:
    return shap.TreeExplainer(model).shap_values(rows, check_additivity=False)


def interventional(model: Any, rows: pd.DataFrame, others: pd.DataFrame, **options: str) -> Floats:
    explainer = shap.TreeExplainer(model, others.astype(float), **options)
    return explainer.shap_values(rows.astype(float), check_additivity=False)


def by_lime(model: Any, rows: pd.DataFrame, training: pd.DataFrame, seed: int) -> Floats:
    is_regression = not hasattr(model, "predict_proba")
    explainer = LimeTabularExplainer(
        training.to_numpy(),
        "regression" if is_regression else "classification",
        categorical_features=np.flatnonzero(training.nunique() <= 16).tolist(),
        random_state=seed,
    )
    call = model.predict if is_regression else model.predict_proba
    values = np.zeros(rows.shape)
    for position, row in enumerate(rows.to_numpy()):
        found = explainer.explain_instance(
            row,
            lambda some: call(pd.DataFrame(some, columns=rows.columns).astype(rows.dtypes)),
            num_samples=2_000,
        )
        for attribute, weight in found.local_exp[1]:
            values[position, attribute] = weight
    return values


def sound_sets(
    library: str, model: Any, training: Labelled, rows: pd.DataFrame, rng: np.random.Generator
) -> Iterator[tuple[str, Floats]]:
    table, labels = training
    classes = len(getattr(model, "classes_", ()))
    yield "the library's own", own_contributions(library, model, rows)
    values = path_dependent(model, rows)
    yield "shap, path-dependent", values
    # With a background, shap refuses CatBoost's categories, and crashes on several of its classes.
    if library != "catboost with categories" and not (library == "catboost" and classes > 2):
        others = table.sample(30, random_state=rng)
        yield "shap, interventional", interventional(model, rows, others)
        lowest = table[labels <= labels.quantile(0.3)][-30:]
        yield "shap, another population", interventional(model, rows, lowest)
        if classes == 2 and "forest" not in library:
            in_probability = interventional(model, rows, others, model_output="probability")
            yield "shap, in probability", in_probability
    if classes:
        by_class = values if values.ndim == 3 else np.stack([-values, values], axis=2)
        yield "toward another class", by_class[:, :, 0]
        predicted = model.predict_proba(rows).argmax(axis=1)
        yield "toward the predicted class", by_class[np.arange(len(rows)), :, predicted]
    yield "rounded", values.round(int(rng.integers(3, 5)))
    yield "rounded", own_contributions(library, model, rows).round(2)


def damaged_sets(values: Floats, rng: np.random.Generator) -> Iterator[tuple[str, str, Floats]]:
    """Each kind of damage to rows x attributes x classes, with its cause."""
    count, width, _ = values.shape
    order, some = np.arange(count), rng.permutation(count)[: max(2, count // 10)]
    order[some] = np.roll(some, 1)
    yield "rows shifted by one", "rows", np.roll(values, 1, axis=0)
    yield "rows shuffled", "rows", rng.permutation(values)
    yield "a tenth of the rows shuffled", "rows", values[order]
    yield "constant values", "constant", np.broadcast_to(np.abs(values).mean(axis=0), values.shape)
    emptied = values.copy()
    emptied[some[: rng.integers(1, 4)]] = 0
    yield "one to three rows zeroed", "zeroed", emptied
    ranks = np.argsort(np.argsort(-np.abs(values), axis=1), axis=1)
    yield "only each row's top 5", "truncated", np.where(ranks < 5, values, 0)
    largest = np.argsort(-values.var(axis=0).sum(axis=1))[:LARGE]
    for share in SHARDS:
        pair, shard = rng.permutation(largest)[:2], slice(round(share * count))
        swapped = values.copy()
        swapped[shard, pair] = values[shard, pair[::-1]]
        yield f"two large columns swapped in {share:.0%} of the rows", "swapped", swapped
    for _ in range(DAMAGED_EACH):
        first, second = rng.permutation(width)[:2]
        swapped, zeroed, moved = values.copy(), values.copy(), values.copy()
        swapped[:, [first, second]] = values[:, [second, first]]
        zeroed[:, first] = moved[:, first] = 0
        moved[:, second] += values[:, first]
        yield "two columns swapped", "swapped", swapped
        yield "an attribute zeroed", "zeroed", zeroed
        # Moving into an attribute that has nothing gives the very numbers that a swap does.
        cause = "moved" if values[:, second].any() else "swapped"
        yield "an attribute moved into another", cause, moved


def examiner(model: Any, rows: pd.DataFrame, table: pd.DataFrame, adds_up: bool) -> Examine:
    """What `verify` does with a set of values, with the model's own side worked out only once."""
    settings = VerifySettings(adds_up=adds_up, jobs=1)
    reference = Reference(model_and_rows(model, rows, table, settings)[0])
    columns = ColumnOwners(reference.given.user)

    def examine(values: Floats) -> Checks:
        layouts = layouts_of(read_stored(values, columns.by_name), columns, len(rows))
        return examined(reference, layouts, settings)

    return examine


def trial(where: str, checks: Checks, kind: str, cause: str = "", damage: float = 1) -> Trial:
    statuses = {outcome.status for outcome in checks.outcomes.values()} - {"left out"}
    named = likely_cause(checks).kind if "failed" in statuses else ""
    return Trial(where, checks.must_add_up, kind, cause, damage, statuses == {"passed"}, named)


def damaged_trials(
    where: str, examine: Examine, sound: Checks, rng: np.random.Generator
) -> Iterator[Trial]:
    values = sound.found.layout.values.transpose(0, 2, 1)
    spread = np.linalg.norm(values.std(axis=0))
    for kind, cause, damaged in damaged_sets(values, rng):
        # Swapping two attributes that the model ignores, say, changes nothing.
        if change := np.linalg.norm(np.sqrt(np.mean((damaged - values) ** 2, axis=0))):
            yield trial(where, examine(damaged), kind, cause, change / spread)


def trials(name: str, library: str, is_weighted: bool, seed: int) -> Iterator[Trial]:
    rng, is_regression = np.random.default_rng(seed), name in REGRESSIONS
    training, rows = split(name, int(rng.choice([30, 100, 200])), rng, is_weighted)
    model = fitted(library, training, is_regression, seed, is_weighted)
    where = f"{name}, {library}, {len(rows)}"
    examine = examiner(model, rows, training[0], adds_up=True)
    sound = [(k, examine(each)) for k, each in sound_sets(library, model, training, rows, rng)]
    yield from (trial(where, checks, kind) for kind, checks in sound)
    for position in rng.permutation(len(sound))[:2]:
        yield from damaged_trials(where, examine, sound[position][1], rng)
    earlier = tuple(each[: len(each) * 9 // 10] for each in training)
    older_model = fitted(library, earlier, is_regression, seed, is_weighted)
    older = own_contributions(library, older_model, rows)
    yield trial(where, examine(older), "an older model", "model")
    yield trial(where, examine(older.round(3)), "an older model", "model")
    if is_weighted:
        return
    examine = examiner(model, rows[:LIME_ROWS], training[0], adds_up=False)
    checks = examine(by_lime(model, rows[:LIME_ROWS], training[0], seed))
    yield trial(where, checks, "LIME")
    yield from damaged_trials(where, examine, checks, rng)


def measured(first_seed: int) -> pd.DataFrame:
    models = [
        *product(TABLES, LIBRARIES, [False]),
        *product(WEIGHTED_TABLES, WEIGHTED_LIBRARIES, [True]),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [
            each._replace(is_weighted=is_weighted)
            for seed, (name, library, is_weighted) in enumerate(models, first_seed)
            for each in trials(name, library, is_weighted, seed)
        ]
    return pd.DataFrame(found)


def shown(found: pd.DataFrame) -> bool:
    """Prints both error rates, and says whether those for values that add up meet the targets."""
    found = found.assign(
        is_sound=found["cause"] == "",
        is_large=found["damage"] >= SMALL,
        wrong=found["passed"] != (found["cause"] == ""),
        is_named=(found["named"] == found["cause"]) & ~found["passed"],
    )
    for adds_up, own in found.groupby("adds_up", sort=False):
        print("\nValues that add up" if adds_up else "\nLIME, with adds_up=False")
        for kind, sets in [*own[own["is_sound"]].groupby("kind"), ("all", own[own["is_sound"]])]:
            print(f"  sound, {kind:40} {sets['wrong'].sum():3} of {len(sets):4} do not pass")
        weighted = own[own["is_sound"] & own["is_weighted"]]["wrong"]
        print(f"  Of those, with class weights: {weighted.sum()} of {len(weighted)}")
        unverified = own[own["is_sound"] & own["wrong"]]["named"] == ""
        print(f"  Of those, not verified rather than failed: {unverified.sum()}")
        for is_large, sized in own[~own["is_sound"]].groupby("is_large", sort=False):
            print(f"  Damage of {'at least' if is_large else 'under'} {SMALL:.0%}")
            for kind, sets in [*sized.groupby("kind"), ("all", sized)]:
                print(
                    f"    {kind:45} {sets['wrong'].sum():3} of {len(sets):4} pass; "
                    f"the cause is named in {sets['is_named'].sum()} of {(~sets['passed']).sum()}"
                )
        missed = own[own["wrong"] & ~own["is_sound"]]
        print(f"  The largest damage that passes: {missed['damage'].max():.1%}")
    additive = found[found["adds_up"]]
    sound, large = additive[additive["is_sound"]], additive.query("is_large and not is_sound")
    # A swap in some rows leaves the sums alone, and may show in too few rows. It has no target.
    large = large[~large["kind"].str.startswith("two large columns")]
    return bool(
        sound["wrong"].mean() <= MOST_FALSE_ALARMS
        and large["wrong"].mean() <= MOST_MISSES
        and large["is_named"].mean() >= LEAST_NAMED
    )


def main() -> bool:
    return shown(measured(FIRST_SEED))
