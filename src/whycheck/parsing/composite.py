"""Parses an estimator, and any others inside it, as one sum and a formula of that sum."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats
from whycheck._errors import NotSupported
from whycheck.models.additive import Additive
from whycheck.models.columns import Columns
from whycheck.models.formula import Formula, Sums
from whycheck.models.links import Affine, Exponential, Logistic, Softmax
from whycheck.models.model import Model
from whycheck.models.parts import Sum, TreesAndTerms
from whycheck.models.sums import ParsedSum, SumModel
from whycheck.parsing.known import look_up, why_unknown
from whycheck.parsing.trees import ParsedTrees, Tree
from whycheck.parsing.unwrapping import quietly, unwrap

_LINKS = {
    "identity": (),
    "logistic": (Logistic(),),
    "softmax": (Softmax(),),
    "exponential": (Exponential(),),
}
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

    def checked(self, model: Model, inputs: Callable[[Codes], Any], rows: Codes) -> SumModel:
        """Do as `SumModel.checked`."""
        is_forest = self.members[0].is_forest and len(self.members) == 1 and not self.formula.links
        return SumModel.checked(model, self.sums, self.formula, inputs, rows, is_forest=is_forest)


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
        return ParsedFormula(members[0].parsed, formula, members)
    joined = _Joined(members, matrices, members[0].parsed.scale if is_alone else 1)
    return ParsedFormula(joined.trees() if joined.are_trees else joined, formula, members)


def finest_method(estimator: Any) -> str:
    names = ("predict_proba", "decision_function")
    return next((name for name in names if hasattr(estimator, name)), "predict")


def parse_member(model: Any, method: str, before: Sequence[Any] = ()) -> Formula:
    """Parse what a method gives of a model inside another, which first applies these steps.

    Of two classes, the formula gives the second's output alone.
    """
    steps = unwrap(model)
    if steps.mixing:
        raise NotSupported(steps.mixing)
    formula = _parse_estimator(steps.estimator, method)
    if formula.width == 2 and method == "predict_proba":
        formula = formula.of_second_class()
    return after_steps(formula, (*before, *steps.transformers))


def after_steps(formula: Formula, transformers: tuple[Any, ...]) -> Formula:
    """Return the formula with these steps before each of its members."""
    return formula.with_terms(
        lambda term: (
            after_steps(term, transformers)
            if isinstance(term, Formula)
            else replace(term, transformers=transformers + term.transformers)
        )
    )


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

    @property
    def are_trees(self) -> bool:
        return all(isinstance(member.parsed, ParsedTrees) for member in self.members)

    def numbers(self, inputs: Any) -> Any:
        """Give the inputs back as they are, for `over` to hand on to each member."""
        return inputs

    def margins(self, inputs: Any) -> Floats:
        given = zip(self.members, member_inputs(self.members, inputs), self.matrices, strict=True)
        sums = (m.parsed.margins(own).reshape(-1, len(matrix)) @ matrix for m, own, matrix in given)
        return np.asarray(sum(sums))

    def over(self, columns: Columns) -> Sum:
        def through(numbers: Callable[[Any], Floats]) -> Columns:
            return replace(columns, numbers=lambda rows: numbers(columns.numbers(rows)))

        by_member = []
        for member, matrix in zip(self.members, self.matrices, strict=True):
            if not isinstance(member.parsed, ParsedTrees):
                own = member.parsed.over(through(partial(_numbers_of, member)))
                assert isinstance(own, Additive)
                by_member.append(own.times(matrix))
        terms = replace(by_member[0], values=np.sum([own.values for own in by_member], axis=0))
        if not any(isinstance(member.parsed, ParsedTrees) for member in self.members):
            return terms
        trees = self.trees()
        return TreesAndTerms(trees.over(through(trees.numbers)), terms)

    def trees(self) -> ParsedTrees:
        """Join the members that are trees. The columns that each reads stand side by side."""
        trees: list[Tree] = []
        members, read, complete, start = [], [], set(), 0
        for member, matrix in zip(self.members, self.matrices, strict=True):
            if not isinstance(parsed := member.parsed, ParsedTrees):
                continue
            columns = list(parsed.thresholds)
            members.append(member)
            read.append(columns)
            is_complete = np.isin(columns, list(parsed.complete_columns))
            complete.update((start + np.flatnonzero(is_complete)).tolist())
            for tree in parsed.trees:
                width = tree.values.shape[1]
                values = tree.values @ matrix[tree.group * width :][:width]
                moved = replace(tree, column=start + np.searchsorted(columns, tree.column))
                trees += [
                    replace(moved, values=values[:, [output]], group=output)
                    for output in np.flatnonzero(values.any(axis=0)).tolist()
                ]
            start += len(columns)
        # Every output needs a tree, if only a leaf.
        none = np.full(1, -1)
        leaf = Tree(none, none, none, np.zeros(1), none > 0, np.zeros((1, 1)))
        lacking = set(range(self.outputs)) - {tree.group for tree in trees}

        def side_by_side(name: str, inputs: Any) -> Floats:
            given = zip(members, member_inputs(members, inputs), read, strict=True)
            return np.hstack([getattr(m.parsed, name)(own)[:, used] for m, own, used in given])

        return _JoinedTrees(
            trees + [replace(leaf, group=output) for output in sorted(lacking)],
            partial(side_by_side, "numbers"),
            self.margins,
            None,
            self.scale,
            self.rounding,
            complete_columns=frozenset(complete),
            joined_signs=partial(side_by_side, "signs"),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _JoinedTrees(ParsedTrees):
    joined_signs: Callable[[Any], Floats]

    def signs(self, inputs: Any) -> Floats:
        return self.joined_signs(inputs)


def _numbers_of(member: Member, inputs: Any) -> Floats:
    return member.parsed.numbers(*member_inputs([member], inputs))
