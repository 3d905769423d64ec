"""`verify`: how often it fails sound values, passes damaged ones, and names the cause."""

import warnings
from collections.abc import Callable, Iterator, Mapping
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
from whycheck.explaining.user_rows import model_and_rows
from whycheck.reading.stored_values import read_stored
from whycheck.studies.verify.checks import Checks
from whycheck.studies.verify.examination import Examiner
from whycheck.studies.verify.layouts import ColumnOwners, layouts_of
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import Reference

TRAINING_ROWS, LIME_ROWS, DAMAGED_EACH = 4_000, 40, 3
LARGE, SHARDS = 4, (0.05, 0.25)
"""Two of this many largest attributes are swapped in each of these shares of the rows."""
SMALL = 0.1
"""Damage that moves the values by less than this share of their spread is counted apart."""
MOST_FALSE_ALARMS, MOST_MISSES, LEAST_NAMED = 0.01, 0.01, 0.9
Labelled = tuple[pd.DataFrame, "pd.Series[Any]"]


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
FIRST_SEED = 10_000
"""The limits were set on lower seeds. After a change to them, measure on higher ones."""
LIBRARIES = ("lightgbm", "xgboost", "catboost", "catboost with categories", "forest")
WEIGHTED_TABLES = ("adult", "mushroom", "flows", "wisconsin", "digits", "synthetic")
WEIGHTED_LIBRARIES = ("lightgbm", "xgboost", "catboost", "forest", "deep forest")
LIME_LIBRARIES = ("lightgbm", "forest")
LEAST_RARE = 12
OWN, SAMPLE, LIME = "own background", "a sample of the given background", "LIME, adds_up=False"
"""The groups of sets. The targets are for the first."""


class Trial(NamedTuple):
    kind: str
    cause: str
    """What is wrong, or empty for sound values."""
    damage: float
    passed: bool
    named: str
    group: str = OWN
    where: str = ""


class Gate:
    """What `verify` does with sets of values, with the model's own side worked out only once."""

    def __init__(self, model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> None:
        reference = Reference(model_and_rows(model, rows, background, VerifySettings())[0])
        self.examiner = Examiner(reference, ColumnOwners(reference.given.user))

    def __call__(self, values: Floats, **options: Any) -> tuple[Checks, bool, str]:
        """Return the checks, whether the values passed, and the cause if they did not."""
        settings, columns = VerifySettings(jobs=1, **options), self.examiner.columns
        rows = len(self.examiner.reference.real)
        layouts = layouts_of(read_stored(values, columns.by_name), columns, rows)
        checks = self.examiner.examine(layouts, settings)
        passed = all(found.status in ("passed", "left out") for found in checks.outcomes.values())
        return checks, passed, self.examiner.cause(checks, layouts).kind


class Sound(NamedTuple):
    kind: str
    values: Floats
    gate: Gate
    options: Mapping[str, Any] = {}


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


def takes_background(library: str, model: Any) -> bool:
    """With a background, shap refuses CatBoost's categories, and crashes on several classes."""
    has_many = len(getattr(model, "classes_", ())) > 2
    return library != "catboost with categories" and not (library == "catboost" and has_many)


def sound_sets(
    library: str,
    model: Any,
    table: pd.DataFrame,
    rows: pd.DataFrame,
    gate: Gate,
    rng: np.random.Generator,
) -> Iterator[Sound]:
    """Yield each with its own background. That of `gate` is the training `table`."""
    classes = len(getattr(model, "classes_", ()))
    own, values = own_contributions(library, model, rows), path_dependent(model, rows)
    yield Sound("the library's own", own, gate)
    yield Sound("shap, path-dependent", values, gate)
    yield Sound("rounded", values.round(int(rng.integers(3, 5))), gate)
    yield Sound("rounded", own.round(2), gate)
    if takes_background(library, model):
        yield Sound("shap, given the training rows", interventional(model, rows, table), gate)
        others = table.sample(30, random_state=rng)
        with_others = Gate(model, rows, others)
        yield Sound("shap, given 30 rows", interventional(model, rows, others), with_others)
        if classes == 2 and "forest" not in library:
            in_probability = interventional(model, rows, others, model_output="probability")
            yield Sound("shap, in probability", in_probability, with_others)
    if classes:
        by_class = values if values.ndim == 3 else np.stack([-values, values], axis=2)
        yield Sound("toward the first class", by_class[:, :, 0], gate, {"toward": 0})
        predicted = model.predict_proba(rows).argmax(axis=1)
        # If all rows get the first class, these are the very numbers of reversed signs.
        options = {} if np.ptp(predicted) else {"toward": "predicted"}
        values = by_class[np.arange(len(rows)), :, predicted]
        yield Sound("toward the predicted class", values, gate, options)


def damaged_sets(values: Floats, rng: np.random.Generator) -> Iterator[tuple[str, str, Floats]]:
    """Each kind of damage to rows x attributes x classes, with its cause."""
    count, width, _ = values.shape
    order, some = np.arange(count), rng.permutation(count)[: max(2, count // 10)]
    order[some] = np.roll(some, 1)
    yield "signs reversed", "signs", -values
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


def damage_of(values: Floats, sound: Floats) -> float:
    """Return the size of the change, as a share of the size of an explanation."""
    change = np.sqrt(np.mean((values - sound) ** 2, axis=0))
    return float(np.linalg.norm(change) / np.linalg.norm(sound.std(axis=0)))


def damaged_trials(sound: Sound, checks: Checks, rng: np.random.Generator) -> Iterator[Trial]:
    values = checks.guess.layout.values.transpose(0, 2, 1)
    for kind, cause, damaged in damaged_sets(values, rng):
        # Swapping two attributes that the model ignores, say, changes nothing.
        if damage := damage_of(damaged, values):
            yield Trial(kind, cause, damage, *sound.gate(damaged, **sound.options)[1:])


def other_backgrounds(
    model: Any, training: Labelled, rows: pd.DataFrame, gate: Gate, rng: np.random.Generator
) -> Iterator[Trial]:
    """Check shap's values for parts of the training rows against all of those rows."""
    table, labels = training
    sample = table.sample(100, random_state=rng)
    yield Trial("shap", "", 0, *gate(interventional(model, rows, sample))[1:], SAMPLE)
    used = table.columns[np.argsort(-model.feature_importances_)[:LARGE]]
    for column in (labels, table[rng.choice(used)]):
        population = table[column <= column.quantile(0.25)]
        # Where most rows share the lowest value, it is the others that are a population apart.
        population = (
            table.drop(population.index) if 2 * len(population) > len(table) else population
        )
        if len(population):
            checks, *outcome = gate(interventional(model, rows, population[:100]))
            plain = checks.plain or checks.compared
            damage = damage_of(plain.stored, plain.exact)
            yield Trial("another population's background", "background", damage, *outcome)


def missing_rows(
    model: Any, table: pd.DataFrame, rows: pd.DataFrame, rng: np.random.Generator
) -> Trial:
    values = path_dependent(model, rows)
    frame = pd.DataFrame(values[:, :, 1] if values.ndim == 3 else values, rows.index, rows.columns)
    kept = frame.sample(frac=rng.choice([0.7, 0.95]), random_state=rng)
    result = wc.verify(model, rows, kept, background=table, max_rows=20, jobs=1)
    named = result.details("conclusion")["cause"][0]
    return Trial("rows missing", "incomplete", 1, bool(result.passed), named)


def trials(name: str, library: str, is_weighted: bool, seed: int) -> Iterator[Trial]:
    rng, is_regression = np.random.default_rng(seed), name in REGRESSIONS
    training, rows = split(name, int(rng.choice([30, 100, 200])), rng, is_weighted)
    model, table = fitted(library, training, is_regression, seed, is_weighted), training[0]
    gate = Gate(model, rows, table)
    sets = list(sound_sets(library, model, table, rows, gate, rng))
    damaged = rng.permutation(len(sets))[:2]
    for position, sound in enumerate(sets):
        checks, *outcome = sound.gate(sound.values, **sound.options)
        yield Trial(sound.kind, "", 0, *outcome)
        if position in damaged:
            yield from damaged_trials(sound, checks, rng)
    if takes_background(library, model):
        yield from other_backgrounds(model, training, rows, gate, rng)
    yield missing_rows(model, table, rows, rng)
    earlier = tuple(part[: len(part) * 9 // 10] for part in training)
    older_model = fitted(library, earlier, is_regression, seed, is_weighted)
    older = own_contributions(library, older_model, rows)
    yield Trial("an older model", "model", 1, *gate(older)[1:])
    if library in LIME_LIBRARIES and not is_weighted:
        rows = rows[:LIME_ROWS]
        values, options = by_lime(model, rows, table, seed), {"adds_up": False}
        sound = Sound("LIME", values, Gate(model, rows, table), options)
        checks, *outcome = sound.gate(values, **options)
        for trial in (Trial("LIME", "", 0, *outcome), *damaged_trials(sound, checks, rng)):
            yield trial._replace(group=LIME)


def measured(first_seed: int) -> pd.DataFrame:
    models = [
        *product(TABLES, LIBRARIES, [False]),
        *product(WEIGHTED_TABLES, WEIGHTED_LIBRARIES, [True]),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pd.DataFrame(
            trial._replace(where=f"{name}, {library}, seed {seed}")
            for seed, (name, library, is_weighted) in enumerate(models, first_seed)
            for trial in trials(name, library, is_weighted, seed)
        )


def shown(table: pd.DataFrame) -> bool:
    """Print both error rates, and say whether they meet the targets."""
    # Reversed signs are `toward` for two classes, `classes` if both are there, and else `scale`.
    named = table["named"].mask(table["named"].isin(["toward", "classes", "scale"]), "signs")
    table = table.assign(
        is_sound=table["cause"] == "",
        is_large=table["damage"] >= SMALL,
        wrong=table["passed"] != (table["cause"] == ""),
        is_named=(named == table["cause"]) & ~table["passed"],
    )
    for group, sets in table.groupby("group", sort=False):
        print(f"\n{group}")
        sound = sets[sets["is_sound"]]
        for kind, some in [*sound.groupby("kind"), ("all", sound)]:
            print(f"  sound, {kind:40} {some['wrong'].sum():3} of {len(some):4} do not pass")
        for is_large, sized in sets[~sets["is_sound"]].groupby("is_large", sort=False):
            print(f"  Damage of {'at least' if is_large else 'under'} {SMALL:.0%}")
            for kind, some in [*sized.groupby("kind"), ("all", sized)]:
                print(
                    f"    {kind:45} {some['wrong'].sum():3} of {len(some):4} pass; "
                    f"the cause is named in {some['is_named'].sum()} of {(~some['passed']).sum()}"
                )
    targeted = table[(table["group"] == OWN) & (table["is_sound"] | table["is_large"])]
    print("\nThe errors that count")
    print(targeted[targeted["wrong"]][["where", "kind", "damage", "named"]].to_string(index=False))
    sound, large = targeted[targeted["is_sound"]], targeted[~targeted["is_sound"]]
    return bool(
        sound["wrong"].mean() <= MOST_FALSE_ALARMS
        and large["wrong"].mean() <= MOST_MISSES
        and large["is_named"].mean() >= LEAST_NAMED
    )


def main() -> bool:
    return shown(measured(FIRST_SEED))
