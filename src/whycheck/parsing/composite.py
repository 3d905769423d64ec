"""Parses an estimator, and any others inside it, as one sum and a formula of that sum."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count as count_up
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, batches, independent_rows
from whycheck._errors import NotSupported
from whycheck.models.additive import Additive
from whycheck.models.columns import Columns
from whycheck.models.expressions import Expression
from whycheck.models.formula import Formula, Sums
from whycheck.models.joint import computable, fold
from whycheck.models.links import Affine, Exponential, Logistic, Softmax
from whycheck.models.model import CELLS_PER_CALL, Model
from whycheck.models.parsed import MISREAD
from whycheck.models.parts import Sum, TreesAndTerms
from whycheck.models.sums import SumModel
from whycheck.parsing.known import look_up, why_unknown
from whycheck.parsing.libraries import ParsedSum
from whycheck.parsing.trees import ParsedTrees, Tree
from whycheck.parsing.unwrapping import Unwrapped, quietly, unwrap

Joint = Mapping[int, Expression] | None
"""The columns that steps make of several attributes, or None if the steps were not followed."""
_LINKS = {
    "identity": (),
    "logistic": (Logistic(),),
    "softmax": (Softmax(),),
    "exponential": (Exponential(),),
}
_PROBES, _SLIGHT = 500, 1e-4
_CANCELLING = 4
"""Members' sums may cancel, which leaves their rounding a larger share of what remains."""


@dataclass(frozen=True, eq=False)
class Member:
    """An estimator that is a sum, with the steps between it and the outermost one's inputs."""

    parsed: ParsedSum
    transformers: tuple[Any, ...] = ()
    is_forest: bool = False


class ParsedFormula(NamedTuple):
    """All that is read from an estimator."""

    sums: ParsedSum
    formula: Formula
    members: tuple[Member, ...]
    places: list[dict[int, int]]
    """For each member, where the columns that it reads are among those of `sums`."""

    def over(self, inputs: Callable[[Codes], Any], sizes: Indices, joint: Joint = None) -> Sum:
        """Return the sums as a function of attributes, given the estimator's inputs."""
        for member in self.members if joint is None else ():
            if reason := Unwrapped(member.transformers).mixing:
                raise NotSupported(reason)
        columns = Columns(lambda rows: self.sums.numbers(inputs(rows)), sizes)
        counted = [places[n] for trees, places in self._trees for n in trees.counted]
        if not (joint or counted):
            return self.sums.over(columns)
        asked, made = computable(columns, joint or {})
        traced = columns.traced(np.setdiff1d(counted, list(made)).astype(np.int64))
        made |= {n: Expression(frozenset([owner]), levels) for n, owner, levels in traced}
        return fold(self.sums.over, columns, made | self.counters(made), self.sums.reads, asked)

    def checked(
        self, model: Model, inputs: Callable[[Codes], Any], rows: Codes, joint: Joint = None
    ) -> SumModel:
        """Return the model as parsed, if that gives the library's sums and the model's outputs.

        It is tried on some of these rows, on mixes of them, and on both sides of its splits.
        """
        parts, rng = self.over(inputs, model.sizes, joint), np.random.default_rng(0)
        some = rows[rng.permutation(len(rows))[:_PROBES]]
        probes = np.vstack([some, independent_rows(rows, _PROBES, rng), parts.probes(some, rng)])
        pieces = batches(len(probes), np.shape(inputs(probes[:1]))[1], CELLS_PER_CALL)
        margins = np.concatenate([self.sums.margins(inputs(probes[piece])) for piece in pieces])
        sums = parts.walk(probes)
        formula = self._with_constants(sums, margins.reshape(len(probes), -1))
        expected, (low, high) = model.predict(probes), formula.bounds(sums, sums)
        # Of a single output, the first class's mirrors it.
        given, rounding = expected[:, -low.shape[1] :], self.sums.rounding * abs(expected).max()
        has_shape = expected.shape[1] == max(low.shape[1], 2)
        if not (has_shape and ((low - rounding <= given) & (given <= high + rounding)).all()):
            raise NotSupported(MISREAD)
        widths = (high - low).max(axis=1)
        # A steep formula's rows each get their own margin as well.
        usual = min(np.median(widths), _SLIGHT) if formula.is_steep else widths.max()
        return SumModel(
            outputs=model.outputs,
            encoding=model.encoding,
            read=model,
            parts=parts,
            formula=formula,
            scale=self.sums.scale,
            is_forest=self.members[0].is_forest and len(self.members) == 1 and not formula.links,
            tolerance=float(usual) + rounding,
        )

    def _with_constants(self, sums: Floats, margins: Floats) -> Formula:
        """Give the formula the constants that turn our sums into the library's, if some do."""
        if margins.shape != sums.shape:
            raise NotSupported("it has another number of outputs than was read")
        offsets = np.median(margins - sums, axis=0)

        def fitted(term: Formula | Sums) -> Formula | Sums:
            if isinstance(term, Formula):
                return term.with_terms(fitted)
            own, slack = term.place, self.sums.rounding * abs(margins[:, term.place]).max()
            if not np.allclose(sums[:, own] + offsets[own], margins[:, own], rtol=0, atol=slack):
                raise NotSupported(MISREAD)
            return Sums(own, offsets[own], slack, self.sums.rounding)

        return self.formula.with_terms(fitted)

    def counters(self, columns: Mapping[int, Expression]) -> dict[int, Expression]:
        """Return the columns that the members' libraries make of these others."""
        return {
            places[n]: counter
            for trees, places in self._trees
            for n, counter in trees.counters({n: columns[places[n]] for n in trees.counted}).items()
        }

    @property
    def _trees(self) -> list[tuple[ParsedTrees, dict[int, int]]]:
        pairs = zip(self.members, self.places, strict=True)
        return [(m.parsed, places) for m, places in pairs if isinstance(m.parsed, ParsedTrees)]


def parse_formula(estimator: Any, method: str = "") -> ParsedFormula:
    """Parse what a method gives, by default the estimator's finest output; or raise why not."""
    formula = _parse_estimator(estimator, method or finest_method(estimator))
    # Each weighted sum of members becomes a sum of its own, which the formula then reads.
    weighted: list[tuple[Member, Floats, slice]] = []

    def laid_out(node: Formula) -> Formula:
        inner = [(laid_out(t), matrix) for t, matrix in node.terms if isinstance(t, Formula)]
        start, width = weighted[-1][2].stop if weighted else 0, len(node.offsets)
        place = slice(start, start + width)
        own = [(t, matrix, place) for t, matrix in node.terms if isinstance(t, Member)]
        weighted.extend(own)
        return replace(node, terms=(*[(Sums(place), np.eye(width))] * bool(own), *inner))

    formula = laid_out(formula)
    members, count = tuple(member for member, _, _ in weighted), weighted[-1][2].stop
    matrices = [np.zeros((member.parsed.outputs, count)) for member in members]
    for (_, matrix, place), widened in zip(weighted, matrices, strict=True):
        widened[:, place] = matrix
    is_alone = len(members) == 1 and np.array_equal(matrices[0], np.eye(count))
    if is_alone and not members[0].transformers:
        sums = members[0].parsed
        return ParsedFormula(sums, formula, members, [{n: n for n in sums.reads}])
    joined = _Joined(members, matrices, members[0].parsed.scale if is_alone else 1)
    sums = joined.trees() if all(isinstance(m.parsed, ParsedTrees) for m in members) else joined
    return ParsedFormula(sums, formula, members, joined.places)


def finest_method(estimator: Any) -> str:
    names = ("predict_proba", "decision_function")
    return next((name for name in names if hasattr(estimator, name)), "predict")


def parse_member(model: Any, method: str, before: Sequence[Any] = ()) -> Formula:
    """Parse what a method gives of a model inside another, which first applies these steps.

    Of two classes, the formula gives the second's output alone.
    """
    steps = unwrap(model)
    formula = _parse_estimator(steps.estimator, method)
    if formula.width == 2 and method == "predict_proba":
        formula = formula.of_second_class()
    return after_steps(formula, (*before, *steps.transformers))


def after_steps(formula: Formula, transformers: tuple[Any, ...]) -> Formula:
    """Return the formula with these steps before each of its members."""

    def prefixed(term: Formula | Member) -> Formula | Member:
        if isinstance(term, Formula):
            return term.with_terms(prefixed)
        return replace(term, transformers=transformers + term.transformers)

    return formula.with_terms(prefixed)


def _parse_estimator(estimator: Any, method: str) -> Formula:
    known = look_up(estimator)
    if known.compose and (formula := known.compose(estimator, method)):
        return formula
    if known.parse is None:
        reason = f"`{type(estimator).__name__}` is no sum over trees or terms"
        raise NotSupported(why_unknown(estimator) or reason)
    return formula_of(known.parse(estimator), method, is_forest=known.role == "forest")


def formula_of(parsed: ParsedSum, method: str, *, is_forest: bool = False) -> Formula:
    """Return the formula of what a method gives, for an estimator that is a single sum."""
    formula = Formula.of(Member(parsed, is_forest=is_forest), parsed.outputs)
    if method == "decision_function":
        return formula if parsed.scale == 1 else formula.then(Affine(1 / parsed.scale))
    if parsed.link is None:
        raise NotSupported("its outputs are no known function of its sums")
    return formula.then(*_LINKS[parsed.link])


def add_up(terms: Sequence[tuple[Formula, Floats]], offsets: Floats | float = 0) -> Formula:
    """Do as `Formula.mix`, once the links of each single tree have been put into its leaves."""
    return Formula.mix([(_folded(term), matrix) for term, matrix in terms], offsets)


def _folded(formula: Formula) -> Formula:
    (member, matrix), *others = formula.terms
    if others or not (isinstance(member, Member) and member.is_forest and formula.links):
        return formula
    parsed = member.parsed
    if not (isinstance(parsed, ParsedTrees) and len(parsed.trees) == 1):
        return formula

    def output(sums: Floats) -> Floats:
        return formula.through_links(sums.reshape(len(sums), -1) @ matrix + formula.offsets)

    tree = replace(parsed.trees[0], values=output(parsed.trees[0].values))
    folded = replace(parsed, trees=[tree], margins=lambda inputs: output(parsed.margins(inputs)))
    return Formula.of(replace(member, parsed=folded), formula.width)


def member_inputs(members: Sequence[Member], inputs: Any) -> Iterator[Any]:
    """Yield the inputs as each member gets them. A step that the last one shares is run once."""
    done: list[tuple[Any, Any]] = []
    for member in members:
        own = inputs
        for depth, step in enumerate(member.transformers):
            if depth == len(done) or done[depth][0] is not step:
                done[depth:] = [(step, quietly(step.transform, own))]
            own = done[depth][1]
        yield own


@dataclass(frozen=True, eq=False)
class _Joined:
    """The `ParsedSum` that adds up several members, each times a matrix."""

    members: tuple[Member, ...]
    matrices: list[Floats]
    scale: float
    link = None

    @property
    def rounding(self) -> float:
        largest = max(member.parsed.rounding for member in self.members)
        return largest * (_CANCELLING if len(self.members) > 1 else 1)

    @property
    def outputs(self) -> int:
        return int(self.matrices[0].shape[1])

    @cached_property
    def places(self) -> list[dict[int, int]]:
        """As in `ParsedFormula`. The columns that the members read stand side by side."""
        places = count_up()
        return [{column: next(places) for column in member.parsed.reads} for member in self.members]

    @property
    def reads(self) -> dict[int, Floats | None]:
        return dict(enumerate(cuts for m in self.members for cuts in m.parsed.reads.values()))

    def numbers(self, inputs: Any, method: str = "numbers") -> Floats:
        given = zip(self.members, member_inputs(self.members, inputs), self.places, strict=True)
        return np.hstack([getattr(m.parsed, method)(own)[:, [*used]] for m, own, used in given])

    def margins(self, inputs: Any) -> Floats:
        given = zip(self.members, member_inputs(self.members, inputs), self.matrices, strict=True)
        sums = (m.parsed.margins(own).reshape(-1, len(matrix)) @ matrix for m, own, matrix in given)
        return np.asarray(sum(sums))

    def over(self, columns: Columns) -> Sum:
        wanted = np.arange(len(self.reads))
        traced = {n: (owner, values) for n, owner, values in columns.traced(wanted)}
        by_member = []
        for member, matrix, places in zip(self.members, self.matrices, self.places, strict=True):
            if not isinstance(member.parsed, ParsedTrees):
                given = {column: traced[place] for column, place in places.items()}
                own = member.parsed.over(replace(columns, given=given))
                assert isinstance(own, Additive)
                by_member.append(own.times(matrix))
        terms = replace(by_member[0], values=np.sum([own.values for own in by_member], axis=0))
        if not any(isinstance(member.parsed, ParsedTrees) for member in self.members):
            return terms
        return TreesAndTerms(self.trees().over(replace(columns, given=traced)), terms)

    def trees(self) -> ParsedTrees:
        """Join the members that are trees."""
        trees: list[Tree] = []
        complete, counted = set[int](), dict[int, Floats]()
        for member, matrix, places in zip(self.members, self.matrices, self.places, strict=True):
            if not isinstance(parsed := member.parsed, ParsedTrees):
                continue
            columns, start = list(places), min(places.values(), default=0)
            complete.update(places[n] for n in parsed.complete_columns & places.keys())
            counted |= {places[n]: cuts for n, cuts in parsed.counted.items()}
            for tree in parsed.trees:
                width = tree.values.shape[1]
                values = tree.values @ matrix[tree.group * width :][:width]
                moved = replace(tree, column=start + np.searchsorted(columns, tree.column))
                trees += [
                    replace(moved, values=values[:, [output]], group=output)
                    for output in np.flatnonzero(values.any(axis=0)).tolist()
                ]
        # Every output needs a tree, if only a leaf.
        none = np.full(1, -1)
        leaf = Tree(none, none, none, np.zeros(1), none > 0, np.zeros((1, 1)))
        lacking = set(range(self.outputs)) - {tree.group for tree in trees}
        return ParsedTrees(
            trees + [replace(leaf, group=output) for output in sorted(lacking)],
            self.numbers,
            self.margins,
            None,
            self.scale,
            self.rounding,
            complete_columns=frozenset(complete),
            counted=counted,
            members_signs=partial(self.numbers, method="signs"),
        )
