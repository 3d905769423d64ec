"""The task for one fold: train one model, explain its test rows in every way, and score that."""

import inspect
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import InputError, NotSupported
from whycheck._settings import Players
from whycheck.explainers.base import AttributionMethod, Attributions, apply_explainer, output_of
from whycheck.explainers.function import FunctionExplainer
from whycheck.explainers.shapley import Shapley, affords_structure
from whycheck.fitting.balancing import TrainingSet
from whycheck.fitting.families import Family
from whycheck.fitting.training import BATCH_SIZE, HIDDEN, LEARNING_RATE, train_to_gate
from whycheck.games.black_box import as_black_box
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.metrics import ranking
from whycheck.metrics.metric import ExtraMetric
from whycheck.models.model import Model, Output
from whycheck.models.network import NetworkModel
from whycheck.rules.truth_table import MAX_TRUTH_TABLE, interacting_pairs, judge_sets
from whycheck.runs.task import (
    MODEL_PART,
    Part,
    Row,
    file_name,
    guarded,
    measured,
    rng_for,
    seed_for,
    setback,
    timed,
    unmeasured,
)
from whycheck.shapley.pairs import pair_count, pair_places
from whycheck.studies.bench.metrics import SHAPLEY_ERROR
from whycheck.studies.bench.settings import BenchSettings
from whycheck.studies.planted import Dataset, Gate, Gated, Lesson, Stage, one_sided_background
from whycheck.tables.encoders import Encoder, unseen_levels

ATTEMPTS: dict[Stage, int] = {"only": 10, "first": 1, "added": 3}

# The labels have no noise, so the usual defences against overfitting would only fail the gate.
_NOISE_FREE: dict[str, dict[str, Any]] = {
    "mlp": {
        "hidden_layer_sizes": HIDDEN,
        "learning_rate_init": LEARNING_RATE,
        "batch_size": BATCH_SIZE,
        "alpha": 0.0,
    },
    "svm": {"C": 100.0},
    "logistic": {"C": 1e4},
    "boosting": {"min_samples_leaf": 1, "early_stopping": False},
}

_OTHER_UNIT = 1.5
_Scored = tuple[dict[str, float], str]
"""Scores by name, and a note on them."""


@dataclass(frozen=True, eq=False)
class Fold:
    """A trained fold. Without a case, `gated.obstacle` says why it cannot be scored."""

    gated: Gated
    rows: Indices
    case: Case | None = None


@dataclass(eq=False)
class Truths:
    """A fold's true pairs, sets and Shapley values, each worked out when first needed."""

    dataset: Dataset
    case: Case
    _shapley: dict[Output, Floats] = field(default_factory=dict)

    def score_pairs(self, values: Floats) -> _Scored:
        if not (scored := ranking.scorable(self._pairs)).any():
            raise NotSupported("in each row all pairs interact in the rule, or none does")
        return {"pair_auc": ranking.pair_auc(values[scored], self._pairs[scored]).mean()}, ""

    @cached_property
    def _pairs(self) -> Mask:
        inputs, width = self.dataset.inputs, len(self.case.attributes)
        relevant = np.zeros((len(self.case.rows), pair_count(width)), dtype=bool)
        places = pair_places(inputs.positions, width)
        relevant[:, places] = interacting_pairs(*self._truth_table(), inputs.shares())
        return relevant

    def score_sets(self, sets: Mask) -> _Scored:
        held = sets[:, self.dataset.inputs.positions]
        sufficient, minimal = judge_sets(*self._truth_table(), held)
        # An attribute that the rule does not name can always be spared.
        minimal &= held.sum(axis=1) == sets.sum(axis=1)
        return {"sufficient": sufficient.mean(), "minimal": minimal.mean()}, ""

    def _truth_table(self) -> tuple[Indices, Codes]:
        """Return the rule's truth table, and each explained row's place in it."""
        inputs = self.dataset.inputs
        if inputs.truth_table is None and self.dataset.rule is None:
            raise NotSupported(
                "true pairs and sets need a rule, or rows that show every case of the relevant "
                "attributes"
            )
        if inputs.truth_table is None:
            raise NotSupported(
                f"true pairs and sets need a rule of at most {MAX_TRUTH_TABLE:,} different cases"
            )
        return inputs.truth_table, inputs.states(self.case.rows)

    def score_error(
        self, explainer: AttributionMethod, answer: Attributions, output: Output, players: Players
    ) -> _Scored:
        """Measure the distance from the exact values of that output, and note what adds to it."""
        case, traits = self.case, explainer.traits
        if output not in self._shapley:
            if not (affords_structure(case, output) or case.affordable(case.rows).all()):
                raise NotSupported("exact Shapley values cost too much for this table and model")
            method = Shapley(output=output)
            self._shapley[output] = method.explain(case, np.random.default_rng(0)).values
        exact = self._shapley[output]
        notes = []
        if output != "probability":
            unit = "raw score" if output == "raw" else output
            notes.append(f"it is measured in the {unit} of the row's class")
        if traits.from_zero:
            notes.append("it starts from zeros, not from the training rows")
        elif answer.background and answer.background.kind == "centres":
            notes.append(
                f"it sums the training rows up in {len(answer.background.rows)} cluster centres, "
                "whose error no budget removes; `summary=rows` uses the rows themselves"
            )
        if players == "column" and traits.perturbs and case.inputs.shape != exact.shape:
            notes.append("it perturbs columns, but the exact values are those of whole attributes")
        # A slope, since noise alone leaves that near 1.
        rises = exact.sum(axis=1)
        slope = answer.values.sum(axis=1) @ rises / (rises @ rises)
        if not traits.built_in and not 1 / _OTHER_UNIT < slope < _OTHER_UNIT:
            mismatch = f"its values do not add up to the change in the {output}"
            if _leaves_open(explainer, "output"):
                raise NotSupported(
                    f"{mismatch}, so their unit is unknown; give the function a parameter "
                    '`output="logit"` or `output="probability"`'
                )
            notes.append(mismatch)
        return {SHAPLEY_ERROR: ranking.shapley_error(answer.values, exact)}, "; ".join(notes)


@dataclass(frozen=True, eq=False)
class FoldTask:
    dataset: Dataset
    family: Family
    encoder: Encoder
    explainers: list[AttributionMethod]
    racing: Collection[str]
    """The explainers that may only ask the model."""
    metrics: list[ExtraMetric]
    measures_error: bool
    repeat: int
    fold: int
    max_rows: int
    """The most to explain in this fold."""
    protocol: BenchSettings

    @property
    def name(self) -> str:
        setup = f"{self.family.label} {self.encoder.label}"
        suffix = "" if setup == "mlp signed" else f"-{file_name(setup)}"
        return f"{file_name(self.dataset.name)}{suffix}-r{self.repeat}-f{self.fold}"

    @property
    def parts(self) -> list[str]:
        cells = product(self.protocol.players, self.explainers)
        return [MODEL_PART, *(_part_name(explainer, players) for players, explainer in cells)]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        started = time.perf_counter()
        fold = self.train()
        if MODEL_PART in wanted:
            yield self._model_part(fold, time.perf_counter() - started)
        metrics = [*ranking.METRICS, *(metric.label for metric in self.metrics)]
        gated, truths = fold.gated, Truths(self.dataset, fold.case) if fold.case else None
        for players, explainer in product(self.protocol.players, self.explainers):
            name, blank = _part_name(explainer, players), self._blank(explainer.label, players)
            if name in wanted and truths:
                score = partial(self._score, explainer, players, fold.rows, truths)
                yield guarded(name, blank, metrics, score)
            elif name in wanted:
                yield Part(name, unmeasured(blank, metrics, gated.status, gated.obstacle))

    def split(self) -> tuple[Indices, Indices]:
        """Return the training rows and the test rows."""
        labels = self.dataset.gold.labels
        seed = seed_for(self.protocol.seed, self.dataset.identity, self.repeat, "split")
        splitter = StratifiedKFold(self.protocol.folds, shuffle=True, random_state=seed)
        training, test = list(splitter.split(labels, labels))[self.fold]
        return training, test

    def train(self) -> Fold:
        gold, codes = self.dataset.gold, self.dataset.gold.table.codes
        training_rows, test_rows = self.split()
        rows = test_rows[ranking.scorable(gold.relevant[test_rows])]
        if len(rows) > self.max_rows:
            rng = rng_for(*self._identity, "rows")
            rows = np.sort(rng.choice(rows, self.max_rows, replace=False))
        try:
            gated = self._pass_gate(training_rows)
        except (Exception, SystemExit) as error:
            status, obstacle = setback(error)
            gated = Gated(obstacle=obstacle, status=status)
        if gated.model is None:
            return Fold(gated, rows[:0])
        if not len(rows):
            return Fold(replace(gated, obstacle="no test row of this fold can be got wrong"), rows)
        case = Case(
            Queries(gated.model),
            gold.table.attributes,
            rows=codes[rows],
            targets=gold.labels[rows],  # Past the gate, these are the predicted classes.
            training=codes[training_rows],
            seed=seed_for(*self._identity, "background"),
            summary="kmeans" if self.dataset.papers and not self.measures_error else "rows",
        )
        return Fold(gated, rows, case)

    def _pass_gate(self, training_rows: Indices) -> Gated:
        """Train the paper's network, with restarts; or fit any other family, once in each try."""
        dataset, family, identity = self.dataset, self.family, self._identity
        seed, rng = seed_for(*identity, "fit"), rng_for(*identity, "network")
        is_network = family.name == "mlp" and not family.settings

        def learn(lesson: Lesson) -> Model | None:
            rows, labels, passes, stage, facts = lesson
            encoding, inputs = self.encoder.fit(dataset.gold.table, rows, labels, seed)
            if not is_network:
                facts["attempts"] += 1
                settings = _NOISE_FREE.get(family.name, {})
                fitted = family.fit(TrainingSet(encoding, inputs, labels), seed, **settings)
                return fitted if passes(fitted) else None
            training = train_to_gate(
                inputs,
                labels,
                lambda network: passes(NetworkModel.of(network, encoding)),
                rng,
                ATTEMPTS[stage],
                focused=stage == "added",
            )
            facts["attempts"] += training.attempts
            facts["epochs"] = training.epochs
            return NetworkModel.of(training.network, encoding) if training.network else None

        amounts = [2**16] if is_network else [2**12, 2**15]
        if dataset.synthetic and is_network and self.encoder.label == "signed":
            amounts = []  # The paper's own protocol.
        gate = Gate(dataset, "network" if is_network else "model", identity)
        return gate.train(learn, training_rows, amounts)

    def _model_part(self, fold: Fold, seconds: float) -> Part:
        gated, note = fold.gated, fold.gated.obstacle
        facts = {
            "passed_gate": gated.model is not None,
            **gated.facts,
            "rows_explained": len(fold.rows),
            "seconds": seconds,
        }
        arrays: dict[str, Floats] = {}
        if gated.model and (network := gated.model.network):
            arrays |= {f"weights_{n}": weights for n, weights in enumerate(network.weights)}
            arrays |= {f"biases_{n}": biases for n, biases in enumerate(network.biases)}
        if gated.reliance is not None:
            arrays["reliance"] = gated.reliance
        if fold.case and gated.learned_from is not None:
            unseen = unseen_levels(self.dataset.gold.table, gated.learned_from, fold.case.rows)
            note = unseen and f"explained rows hold levels that training never saw: {unseen}"
        blank = self._blank("", self.protocol.players[0])
        if gated.status == "failed":
            return Part(MODEL_PART, unmeasured(blank, facts, "failed", note))
        return Part(MODEL_PART, measured(blank, facts, note), arrays)

    def _score(
        self, explainer: AttributionMethod, players: Players, rows: Indices, truths: Truths
    ) -> Part:
        blank, rng = self._blank(explainer.label, players), rng_for(*self._identity, explainer.name)
        case = as_black_box(truths.case) if explainer.label in self.racing else truths.case
        with timed(explainer):
            answer, cost = apply_explainer(explainer, case, players, rng, any_kind=True)
        facts, note, further = {}, answer.note, []
        arrays: dict[str, NDArray[Any]] = {"rows": rows.astype(np.int32)}
        if answer.pairs is not None:
            further += _measure(blank, ["pair_auc"], partial(truths.score_pairs, answer.pairs))
        if answer.sets is not None:
            score = partial(truths.score_sets, answer.sets)
            further += _measure(blank, ["sufficient", "minimal"], score)
        if answer.has_values:
            values, relevant = answer.values, self.dataset.gold.relevant[rows]
            scores = ranking.score_rows(values, relevant, self.protocol.ranking)
            scores |= {metric.label: metric(values, relevant) for metric in self.metrics}
            facts = {metric: float(np.nanmean(by_row)) for metric, by_row in scores.items()}
            # Judged here, since the stored attributions are rounded.
            arrays["correct"] = scores["exact_match"] == 1
            note = self._check_sign(explainer, values, rows) or note
            if self.measures_error:
                stated = explainer.traits.stated_output or "probability"
                # Not whichever is closer: a noisy estimate is always closer to the larger values.
                output = output_of(explainer, answer) or stated
                arrays["error_output"] = np.array(output)
                score = partial(truths.score_error, explainer, answer, output, players)
                further += _measure(blank, [SHAPLEY_ERROR], score)
        if not note and players == "attribute":
            note = one_sided_background(self.dataset, answer.background)
        results = [*measured(blank, facts, note), *further, *measured(blank, cost, note)]
        if self.protocol.keep == "all" or not self.repeat:
            arrays |= _to_arrays(answer)
        return Part(_part_name(explainer, players), results, arrays)

    def _check_sign(self, explainer: AttributionMethod, values: Floats, rows: Indices) -> str:
        """Note values that seem to support one class, or refuse them if that may be a mistake."""
        gold = self.dataset.gold
        if explainer.traits.built_in or self.protocol.ranking != "signed" or len(gold.classes) != 2:
            return ""

        def supported_in(part: slice) -> int | None:
            chosen = rows[part]
            return ranking.apparent_class(values[part], gold.relevant[chosen], gold.labels[chosen])

        if (supported := supported_in(slice(None))) is None:
            return ""
        finding = f"its attributions seem to support class {gold.classes[supported]} in every row"
        # Both halves must agree, or over many folds an explainer of noise would fail in some.
        is_clear = all(supported_in(slice(start, None, 2)) == supported for start in (0, 1))
        if is_clear and _leaves_open(explainer, "target"):
            raise InputError(
                f"{finding}. Give the function a parameter `target`, which holds the class that "
                "each row's must support; or score magnitudes, with --ranking absolute."
            )
        return f"{finding}, but are scored as supporting each row's own class, which is `target`"

    def _blank(self, explainer: str, players: Players) -> Row:
        return Row(
            dataset=self.dataset.name,
            truth=self.dataset.truth,
            model=self.family.label,
            encoding=self.encoder.label,
            players=players,
            explainer=explainer,
            repeat=self.repeat,
            fold=self.fold,
        )

    @property
    def _identity(self) -> tuple[str | int, ...]:
        """What seeds the fold. Models and encodings share it, to get the same rows and draws."""
        return self.protocol.seed, self.dataset.identity, self.repeat, self.fold


def _part_name(explainer: AttributionMethod, players: Players) -> str:
    return file_name(explainer.label) + ("-columns" if players == "column" else "")


def _to_arrays(answer: Attributions) -> dict[str, NDArray[Any]]:
    """Store what the explainer gave, in single precision, which halves the folder."""
    numbers = {"attributions": answer.values if answer.has_values else None, "pairs": answer.pairs}
    with np.errstate(over="ignore"):
        arrays = {name: v.astype(np.float32) for name, v in numbers.items() if v is not None}
    return arrays if answer.sets is None else {**arrays, "sets": answer.sets}


def _leaves_open(explainer: AttributionMethod, parameter: str) -> bool:
    """Tell whether it is a user's function that lacks this parameter, so its meaning is a guess."""
    if not isinstance(explainer, FunctionExplainer):
        return False
    return parameter not in inspect.signature(explainer.function).parameters


def _measure(blank: Row, metrics: Iterable[str], score: Callable[[], _Scored]) -> list[Row]:
    try:
        return measured(blank, *score())
    except NotSupported as reason:
        return unmeasured(blank, metrics, "skipped", str(reason))
