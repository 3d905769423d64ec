"""Learns what a user's function makes of each column, by calling it on a stand-in for its table.

A stand-in has no values. It records the operations that are listed here, all of which take each
row by itself. Anything else is a peek, after which nothing is known, even if the error is caught.

Sampled rows cannot show which attributes a column reads, since it may read one in rare rows only.
"""

import gc
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial, partialmethod, reduce
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import NotSupported
from whycheck.models.expressions import (
    Expression,
    cast,
    compose,
    dtype_of,
    equal,
    replaced,
    unknown,
)

_LIBRARIES = {"numpy", "pandas", "whycheck", *sys.stdlib_module_names} - {"__main__"}
_PANDAS = pd.DataFrame | pd.Series
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "floordiv", "mod", "and", "or", "xor")
_MONOTONE = """abs absolute add arcsinh arctan cbrt ceil divide exp exp2 expm1 floor ge greater
    greater_equal gt le less less_equal log log10 log1p log2 lt maximum minimum mul multiply neg
    negative rint sign sqrt square sub subtract tanh truediv trunc where"""
_OWN_TO_PANDAS = ("divmod", "floor_divide", "floordiv", "mod", "remainder")
"""It divides whole numbers by 0 otherwise than NumPy."""


def trace(step: Any, example: Any, columns: list[Expression]) -> list[Expression]:
    """Return the columns that a `FunctionTransformer` makes of these, or raise `NotSupported`.

    `example` is a table that it takes. `columns` is changed as the function changes that.
    """
    cells: Any = np.array([columns], dtype=object)
    if isinstance(example, pd.DataFrame):
        cells = pd.DataFrame(cells, columns=example.columns)
    elif isinstance(example, pd.Series):
        cells = pd.Series(cells[0], name=example.name)
    elif type(example) is not np.ndarray or example.ndim != 2:
        raise NotSupported(f"its function takes a `{type(example).__name__}`")
    peeks: list[str] = []
    function = partial(step.func, **step.kw_args or {})
    packages: set[str] = set()
    made, path = _follow(function, StandIn(cells, peeks), packages)
    # Nothing can tell the stand-in that its exact type was asked for, but the code then parts ways.
    real, codes = _follow(function, copy(example), packages)[1], dict(path)
    if not peeks and path != [place for place in real if place[0] in codes]:
        peeks.append("type")
    if peeks or type(made) is not StandIn:
        cause = f"at `{peeks[0]}`" if peeks else "to its result"
        raise NotSupported(f"its function cannot be followed {cause}")
    columns[:] = np.ravel(cells)
    return columns if made._cells is cells else list(np.ravel(made._cells))


def _follow(
    function: Callable[[Any], Any], table: Any, packages: set[str]
) -> tuple[Any, list[tuple[Any, int]]]:
    """Return what the function gives, or None; and the instructions of its own that it ran.

    `packages` gains those whose code it calls itself, and not by way of pandas or NumPy.
    """
    path: list[tuple[Any, int]] = []

    def note(frame: FrameType, event: str, _: Any) -> Any:
        package, caller = (
            str(each and each.f_globals.get("__name__")).partition(".")[0]
            for each in (frame, frame.f_back)
        )
        if package not in _LIBRARIES and (caller == "whycheck" or caller in packages):
            packages.add(package)
        if package not in packages:
            return None
        frame.f_trace_opcodes = True
        path.append((frame.f_code, frame.f_lasti))
        return note

    made, before, was_collecting = None, sys.gettrace(), gc.isenabled()
    # A finalizer or a callback of the collector would pass for the function's own code.
    gc.disable()
    # Python 3.12 reports instructions only if some frame asked for them before tracing began.
    sys._getframe().f_trace_opcodes = True
    sys.settrace(note)
    try:
        with suppress(Exception), np.errstate(all="ignore"):
            made = function(table)
    finally:
        sys.settrace(before)
        if was_collecting:
            gc.enable()
    return made, path


class StandIn:
    """Passes for a frame, a Series or an array. It holds one of a single row of `Expression`s."""

    _cells: Any
    _peeks: list[str]

    def __init__(self, cells: Any, peeks: list[str]) -> None:
        vars(self).update(_cells=cells, _peeks=peeks)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # A function that asks `isinstance` must take the same path as for the real thing.
        return type(self._cells)

    def __getattr__(self, name: str) -> Any:
        if name in ("columns", "ndim") or not hasattr(self._cells, name):
            return getattr(self._cells, name)
        if name == "shape":
            return StandIn(None, self._peeks), *self._cells.shape[1:]
        if name in ("loc", "iloc"):
            return StandIn(getattr(self._cells, name), self._peeks)
        if name in getattr(self._cells, "columns", ()) and not hasattr(pd.DataFrame, name):
            return self[name]
        if name in ("assign", "pipe"):
            return getattr(self, f"_{name}")
        return partial(self._call, name) if name in _OPERATIONS else self._call(name)

    def __getitem__(self, key: Any) -> Any:
        return self._call("[]", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call("[] =", key, value)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        # One with a single loop may be the user's own code, from `np.frompyfunc`.
        is_plain = method == "__call__" and not ufunc.signature and ufunc.nout == 1 < ufunc.ntypes
        operation = _by_cell(partial(_numeric, ufunc)) if is_plain else None
        return self._run(ufunc.__name__, operation, arguments, options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return self._run(function.__name__, _NUMPY.get(function), arguments, options)

    def _assign(self, **columns: Any) -> Any:
        made = self._call("copy")
        for name, column in columns.items():
            is_function = type(column) is not StandIn and callable(column)
            made[name] = column(made) if is_function else column
        return made

    def _pipe(self, function: Any, *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        operation = _PROPERTIES.get(name) or _OPERATIONS.get(name)
        return self._run(name, operation, (self, *arguments), options)

    def _run(self, name: str, operation: Any, arguments: Any, options: Any) -> Any:
        try:
            made = operation(*_opened(arguments), **_opened(options))
        except Exception:
            self._peeks.append(name.strip("_"))
            raise NotSupported(name) from None
        return None if made is None else StandIn(made, self._peeks)


def _opened(given: Any) -> Any:
    """Take the cells out of stand-ins. Any other array would be lined up with the rows."""
    if type(given) is StandIn:
        return given._cells
    if type(given) in (list, tuple):
        return type(given)(map(_opened, given))
    if type(given) is dict:
        return {key: _opened(value) for key, value in given.items()}
    _require(pd.api.types.is_scalar(given) or isinstance(given, slice | type | np.dtype | pd.Index))
    return given


def _require(is_known: Any) -> None:
    if not is_known:
        raise NotSupported


def _by_cell(make: Callable[..., Expression]) -> Callable[..., Any]:
    """Turn a function of columns and constants into one of tables of one shape, and constants."""

    def operation(*arguments: Any) -> Any:
        places = [n for n, each in enumerate(arguments) if isinstance(each, _PANDAS | np.ndarray)]
        _require(len({arguments[n].ndim for n in places}) == 1)
        _require(all(pd.api.types.is_scalar(x) for n, x in enumerate(arguments) if n not in places))

        def one(*cells: Expression) -> Expression:
            by_place = dict(zip(places, cells, strict=True))
            return make(*(by_place.get(n, argument) for n, argument in enumerate(arguments)))

        return np.frompyfunc(one, len(places), 1)(*(arguments[n] for n in places))

    return operation


def _numeric(function: Any, *arguments: Any) -> Expression:
    name = function.__name__
    columns = [argument for argument in arguments if isinstance(argument, Expression)]
    are_numbers = all(isinstance(x, Expression | int | float | np.number) for x in arguments)
    if name in _OWN_TO_PANDAS or not are_numbers:
        return unknown(*columns)
    if name in ("eq", "equal", "ne", "not_equal"):
        return equal(*arguments) if name[0] == "e" else compose(np.invert, equal(*arguments))
    is_power = name in ("pow", "power") and not isinstance(arguments[1], Expression)
    return compose(function, *arguments, is_monotone=is_power or name in _MONOTONE.split())


def _operate(function: Any, *arguments: Any) -> Any:
    return _by_cell(partial(_numeric, function))(*arguments)


def _blurred(cells: Any, constants: Any = ()) -> Any:
    """Give up the values, for an operation that takes each cell by itself, and some constants."""
    constants = [*constants.values()] if isinstance(constants, dict) else constants
    _require(not isinstance(constants, _PANDAS) and all(map(pd.api.types.is_scalar, constants)))
    return _by_cell(unknown)(cells)


def _select(cells: Any, key: Any) -> Any:
    if isinstance(cells, pd.DataFrame):
        labels = key if isinstance(key, list | pd.Index) else [key]
        _require(all(isinstance(label, str) for label in labels))
    else:
        rows, *columns = key
        _require(type(key) is tuple and type(rows) is slice and rows == slice(None))
        _require(not isinstance(cells, pd.Series) and len(columns) == 1)
    return cells[key]


def _set(cells: Any, key: Any, value: Any) -> None:
    _require(isinstance(cells, pd.DataFrame) and all(isinstance(x, str) for x in np.ravel(key)))
    is_constant = pd.api.types.is_scalar(value)
    _require(is_constant or isinstance(value, _PANDAS | np.ndarray))
    cells[key] = [Expression(frozenset())] if is_constant else value


def _drop(
    cells: Any, labels: Any = None, *, axis: Any = 0, columns: Any = None, **more: Any
) -> Any:
    _require(cells.ndim == 2 and (labels is None or axis in (1, "columns")) and "index" not in more)
    return cells.drop(columns=columns if labels is None else labels, **more)


def _as_array(cells: Any, dtype: Any = None) -> Any:
    """Return an array, whose columns all have one dtype."""
    cells = np.array(cells, dtype=object)
    if dtype is None and all(column.is_known for column in cells.flat):
        dtype = reduce(np.promote_types, map(dtype_of, cells.flat))
    return _as_type(cells, object if dtype is None else dtype)


def _as_type(cells: Any, dtype: Any) -> Any:
    # Which levels a `category` gets would depend on the other rows.
    return _by_cell(partial(cast, dtype=np.dtype(dtype)))(cells)


def _as_column(cells: Any, *shape: Any) -> Any:
    _require(cells.size == 1 and shape in ((-1, 1), ((-1, 1),)))
    return cells.reshape(1, 1)


def _stack(tables: Any, axis: int) -> Any:
    _require(axis in (1, -1) and all(table.ndim == 2 for table in tables))
    return _as_array(np.hstack(list(map(_as_array, tables))))


def _clip(cells: Any, lower: Any = None, upper: Any = None) -> Any:
    for function, end in ((np.maximum, lower), (np.minimum, upper)):
        # pandas takes a missing end for none.
        _require(end is None or np.isfinite(end))
        cells = cells if end is None else _operate(function, cells, end)
    return cells


def _replace(cells: Any, to_replace: Any, value: Any = None) -> Any:
    pairs = (
        to_replace if isinstance(to_replace, dict) else dict.fromkeys(np.ravel(to_replace), value)
    )
    _require(all(new is not None for new in pairs.values()))
    made = _blurred(cells, pairs)
    if isinstance(value, int | float) and np.asarray(to_replace).dtype.kind in "if":
        made = _by_cell(lambda x: reduce(partial(replaced, new=value), map(float, pairs), x))(cells)
    return made


def _fill(cells: Any, value: Any) -> Any:
    if isinstance(value, str | dict):
        return _blurred(cells, value)
    return _by_cell(lambda column, new: replaced(column, np.nan, new))(cells, value)


def _across(cells: Any, *, axis: Any) -> Any:
    _require(cells.ndim == 2 and axis in (1, "columns"))
    made = np.array([unknown(*np.ravel(cells))])
    return pd.Series(made) if isinstance(cells, pd.DataFrame) else made


def _reflected(function: Any, cells: Any, other: Any) -> Any:
    return _operate(function, other, cells)


def _where(cells: Any, cond: Any, other: Any = np.nan) -> Any:
    return _operate(np.where, cond, cells, other)


_PROPERTIES = {"values": _as_array, "[]": _select, "[] =": _set}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "astype": _as_type,
    "between": lambda cells, low, high: _blurred(cells, [low, high]),
    "clip": _clip,
    "copy": lambda cells: cells.copy(),
    "div": partial(_operate, operator.truediv),
    "drop": _drop,
    "fillna": _fill,
    "isin": _blurred,
    "isna": partial(_operate, np.isnan),
    "map": _blurred,
    "notna": _blurred,
    "rename": lambda cells, *, columns: cells.rename(columns=columns),
    "replace": _replace,
    "reshape": _as_column,
    "round": lambda cells, decimals=0: _by_cell(partial(compose, np.round))(cells, decimals),
    "to_frame": lambda cells, *name, **named: cells.to_frame(*name, **named),
    "to_numpy": _as_array,
    "where": _where,
    **dict.fromkeys(("max", "mean", "min", "prod", "sum"), _across),
}
for _name in (*_ARITHMETIC, "abs", "eq", "ge", "gt", "invert", "le", "lt", "ne", "neg"):
    _function = getattr(operator, f"__{_name}__")
    _OPERATIONS[_name] = _OPERATIONS[f"__{_name}__"] = partial(_operate, _function)
    if _name in _ARITHMETIC:
        _OPERATIONS[f"__r{_name}__"] = partial(_reflected, _function)
_NUMPY: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.column_stack: lambda tables: _stack([np.array(x).reshape(1, -1) for x in tables], 1),
    np.concatenate: _stack,
    np.hstack: partial(_stack, axis=1),
    # By position, where pandas would line two frames up by their labels.
    np.where: lambda *given: _operate(
        np.where, *(x if np.isscalar(x) else np.array(x) for x in given)
    ),
}

# Python looks these up on the class. Those that are no `_OPERATIONS` must count as peeks.
_INNATE = """class class_getitem del dict dir doc getattribute init init_subclass module new slots
    subclasshook weakref"""
for _name in {*dir(pd.Series), *dir(np.ndarray), "__format__", "__round__"} - vars(StandIn).keys():
    _is_method = callable(getattr(pd.Series, _name, None) or getattr(np.ndarray, _name, None))
    if _is_method and _name.startswith("__") and _name.strip("_") not in _INNATE.split():
        setattr(StandIn, _name, partialmethod(StandIn._call, _name))
