"""The tree that a rule is parsed into."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from whycheck._errors import InputError

Span = tuple[int, int]
Value = str | int | float | bool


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
class Not:
    child: "Node"


@dataclass(frozen=True)
class Chain:
    """`and`, `xor` or `or` over two or more children."""

    operator: str
    children: tuple["Node", ...]


Node = Leaf | Not | Chain


def leaves(node: Node) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield node
    else:
        for child in node.children if isinstance(node, Chain) else (node.child,):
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
