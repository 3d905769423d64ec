"""Parses rule text into a tree. Nothing in a rule is ever run as code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from whycheck._errors import InputError, shortened

Span = tuple[int, int]
Value = str | int | float | bool
MAX_LENGTH = 100_000
MAX_NESTING = 100

_TOKEN = re.compile(
    r"""
      (?P<space>\s+)
    | (?P<number>[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    | (?P<word>\w[\w.]*)
    | (?P<name>`(?:[^`]|``)+`)
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<sign>==|!=|<=|>=|&&|\|\||[<>~!&^|¬∧⊕⊗∨()\[\],])
    """,
    re.VERBOSE | re.DOTALL,
)
_SPELLINGS = {"not": "~ ! ¬", "and": "& && ∧", "xor": "^ ⊕ ⊗", "or": "| || ∨"}
_OPERATOR_OF = {sign: word for word, signs in _SPELLINGS.items() for sign in signs.split()}
_KEYWORDS = {*_SPELLINGS, "in", "is", "true", "false"}
_LOOSEST_FIRST = ("or", "xor", "and")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_HINTS = {
    "=": "Use == to compare.",
    "-": "Put a name with a hyphen in backticks, and negate with `not`.",
    '"': "The quoted text is never closed.",
    "'": "The quoted text is never closed.",
    "`": "The name in backticks is empty or never closed.",
}


@dataclass(frozen=True)
class Column:
    name: str
    span: Span = field(compare=False)


@dataclass(frozen=True)
class Literal:
    value: Value
    span: Span = field(compare=False)


@dataclass(frozen=True)
class Leaf:
    """A test of a column: `flag`, `missing`, `in` or a comparison sign."""

    column: Column
    test: str
    operands: tuple[Column | Literal, ...] = ()

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self.column, *(other for other in self.operands if isinstance(other, Column)))


@dataclass(frozen=True)
class Operation:
    """`not` over one child, or `and`, `xor` or `or` over two or more."""

    operator: str
    children: tuple["Node", ...]


Node = Leaf | Operation


def leaves(node: Node) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield node
    else:
        for child in node.children:
            yield from leaves(child)


class RuleFault(Exception):
    """A problem at one place in a rule's text."""

    def __init__(self, problem: str, span: Span) -> None:
        self.problem, self.span = problem, span

    def shown_in(self, text: str) -> InputError:
        start, stop = self.span[0], min(self.span[1], self.span[0] + 60)
        left, right = max(0, start - 50), stop + 30
        before = ("..." if left else "") + text[left:start]
        line = before + text[start:right] + ("..." if right < len(text) else "")
        line = "".join(" " if character.isspace() else character for character in line)
        marks = " " * len(before) + "^" * max(1, stop - start)
        return InputError(f"{self.problem}\n    {line}\n    {marks}")


class _Token(NamedTuple):
    kind: str
    text: str
    span: Span


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the rule has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    if not text.strip():
        raise InputError("the rule is empty. Write one such as `(f1 xor f2) and f3`.")
    try:
        parser = _Parser(text)
        tree = parser.chain()
        parser.expect("end", "`and`, `xor`, `or` or the end")
    except RuleFault as fault:
        raise fault.shown_in(text) from None
    return tree


def written_name(name: str) -> str:
    """A column's name as a rule must write it."""
    is_bare = re.fullmatch(r"[^\W\d][\w.]*", name) and name.lower() not in _KEYWORDS
    return name if is_bare else "`" + name.replace("`", "``") + "`"


def written_value(value: object) -> str:
    if isinstance(value, bool | int | float):
        return repr(value).lower()
    return '"' + re.sub(r'([\\"])', r"\\\1", str(value)) + '"'


def _tokens(text: str) -> Iterator[_Token]:
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            character = text[position]
            hint = _HINTS.get(character, "Put text in straight quotes, and odd names in backticks.")
            problem = f"the rule cannot be read at `{character}`. {hint}"
            raise RuleFault(problem, (position, position + 1))
        kind, found, position = str(match.lastgroup), match.group(), match.end()
        if kind == "sign":
            kind = _OPERATOR_OF.get(found, found)
        elif kind == "word" and found.lower() in _KEYWORDS:
            kind = found.lower()
        if kind != "space":
            yield _Token(kind, found, match.span())
    yield _Token("end", "", (len(text), len(text) + 1))


class _Parser:
    def __init__(self, text: str) -> None:
        self._remaining = list(_tokens(text))[::-1]
        self._depth = 0

    @property
    def next(self) -> _Token:
        return self._remaining[-1]

    def accept(self, *kinds: str) -> _Token | None:
        return self._remaining.pop() if self.next.kind in kinds else None

    def expect(self, kind: str, wanted: str) -> _Token:
        if self.next.kind != kind:
            raise self.unexpected(wanted)
        return self._remaining.pop()

    def unexpected(self, wanted: str) -> RuleFault:
        found = "ends" if self.next.kind == "end" else f"has `{shortened(self.next.text)}`"
        return RuleFault(f"the rule {found} where it needs {wanted}.", self.next.span)

    def chain(self, level: int = 0) -> Node:
        if level == len(_LOOSEST_FIRST):
            return self.term()
        children = [self.chain(level + 1)]
        while self.accept(_LOOSEST_FIRST[level]):
            children.append(self.chain(level + 1))
        return Operation(_LOOSEST_FIRST[level], tuple(children)) if children[1:] else children[0]

    def term(self) -> Node:
        opening = self.accept("not", "(")
        if opening is None:
            return self.leaf()
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise RuleFault(f"the rule nests deeper than {MAX_NESTING} levels.", opening.span)
        node: Node
        if opening.kind == "not":
            node = Operation("not", (self.term(),))
        else:
            node = self.chain()
            if self.next.kind == "end":
                raise RuleFault("the rule never closes this bracket.", opening.span)
            self.expect(")", "`and`, `xor`, `or` or a closing bracket")
        self._depth -= 1
        return node

    def leaf(self) -> Node:
        column = self.column()
        if column is None:
            raise self.unexpected("a column name")
        if sign := self.accept(*_COMPARISONS):
            return Leaf(column, sign.kind, (self.column() or self.literal(),))
        if self.accept("is"):
            negated = self.accept("not")
            if self.next.text.lower() != "missing":
                raise self.unexpected("`missing`")
            self.accept("word")
            leaf = Leaf(column, "missing")
        elif self.next.kind == "in" or [t.kind for t in self._remaining[-2:]] == ["in", "not"]:
            negated = self.accept("not")
            self.accept("in")
            leaf = Leaf(column, "in", self.literals())
        else:
            return Leaf(column, "flag")
        return Operation("not", (leaf,)) if negated else leaf

    def column(self) -> Column | None:
        token = self.accept("word", "name")
        if token is None:
            return None
        name = token.text if token.kind == "word" else token.text[1:-1].replace("``", "`")
        return Column(name, token.span)

    def literals(self) -> tuple[Literal, ...]:
        self.expect("[", 'a list such as ["a", "b"]')
        values = [self.literal()]
        while self.accept(",") and self.next.kind != "]":
            values.append(self.literal())
        self.expect("]", "a comma or a closing `]`")
        return tuple(values)

    def literal(self) -> Literal:
        if token := self.accept("text"):
            return Literal(re.sub(r"""\\([\\"'])""", r"\1", token.text[1:-1]), token.span)
        if token := self.accept("true", "false"):
            return Literal(token.kind == "true", token.span)
        token = self.expect("number", "a number or quoted text")
        whole = re.fullmatch(r"[+-]?[0-9]{1,30}", token.text)
        return Literal(int(token.text) if whole else float(token.text), token.span)
