"""Kernels for networks whose hidden layers have 20 units, as that of Tritscher et al. has.

Such a layer fits in a processor's vector registers. BLAS spends as long on moving so small a
product about as on computing it, and Numba does not keep an array in registers by itself. So a
layer's values are one variable here, of the type `Lanes`. `Network` has the plain definitions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

from whycheck._arrays import Codes, Floats, Indices, compiled

UNITS = 20
_BLOCK = 32
"""Rows at a time: few enough that every layer's values stay in the nearest cache."""

# In pieces, since LLVM would round a single vector of 20 up to 32. It halves those of 8 if need be.
_DOUBLE, _WIDTHS = ir.DoubleType(), (8, 8, 4)
_PIECES = [ir.VectorType(_DOUBLE, width) for width in _WIDTHS]
_ALL = ir.LiteralStructType(_PIECES)
# Two rows' short pieces share a register, which saves a sixth of the multiplications.
_BOTH = ir.LiteralStructType(_PIECES[:1] * 5)
_TOGETHER = 4 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 2
"""The rows whose sums fit in the registers at once, and so share each load of the weights."""
# With sums in a fixed order, a row's output does not depend on its place among the others.
_kernel = partial(compiled, reorders=False)
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class Lanes(types.Type):
    """Numba's type for numbers that are held in registers: a row's `UNITS`, or two rows'."""


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _ALL if kind == _LANES else _BOTH)  # type: ignore[no-untyped-call]


_LANES, _PAIR = Lanes("Lanes"), Lanes("Pair")


def _addresses(context: Any, builder: Any, signature: Any, array: Any, row: Any) -> list[Any]:
    """Where each piece of a row of a contiguous array starts."""
    data = context.make_array(signature.args[0])(context, builder, array).data
    start = builder.gep(data, [builder.mul(row, row.type(UNITS))])
    return [
        builder.bitcast(builder.gep(start, [row.type(sum(_WIDTHS[:n]))]), piece.as_pointer())
        for n, piece in enumerate(_PIECES)
    ]


def _split(builder: Any, values: Any) -> list[Any]:
    return [builder.extract_value(values, n) for n in range(len(values.type))]


def _join(builder: Any, pieces: list[Any]) -> Any:
    joined = ir.LiteralStructType([piece.type for piece in pieces])(None)
    for position, piece in enumerate(pieces):
        joined = builder.insert_value(joined, piece, position)
    return joined


def _by_pieces(builder: Any, operation: Callable[..., Any], *operands: Any) -> Any:
    return _join(builder, [*map(operation, *(_split(builder, each) for each in operands))])


def _fused(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """`left * right + total`, in one step where the processor has one."""
    kind = ir.FunctionType(total.type, [total.type] * 3)
    function = get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{total.type.count}f64")
    return builder.call(function, [left, right, total])


def _take(builder: Any, vector: Any, positions: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), positions)
    return builder.shuffle_vector(vector, vector, order)


def _side_by_side(builder: Any, one: Any, two: Any) -> Any:
    (*left, first), (*right, second) = _split(builder, one), _split(builder, two)
    order = ir.Constant(ir.VectorType(ir.IntType(32), 8), [*range(8)])
    return _join(builder, [*left, *right, builder.shuffle_vector(first, second, order)])


@_intrinsic
def _paired(_: Any, one: Any, two: Any) -> Any:
    return _PAIR(one, two), lambda _, builder, __, given: _side_by_side(builder, *given)


@_intrinsic
def _parted(_: Any, pair: Any) -> Any:
    """Undo `_paired`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        *wide, shared = _split(builder, given[0])
        ends = _take(builder, shared, [0, 1, 2, 3]), _take(builder, shared, [4, 5, 6, 7])
        rows = _join(builder, [*wide[:2], ends[0]]), _join(builder, [*wide[2:], ends[1]])
        return context.make_tuple(builder, signature.return_type, rows)

    return types.UniTuple(_LANES, 2)(pair), emit


@_intrinsic
def _filled(_: Any, number: Any) -> Any:
    """`np.full(UNITS, number)`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        first = builder.insert_element(_PIECES[0](None), given[0], ir.IntType(32)(0))
        return _join(builder, [_take(builder, first, [0] * width) for width in _WIDTHS])

    return _LANES(types.float64), emit


@_intrinsic
def _row(_: Any, array: Any, row: Any) -> Any:
    """`array[row]`, where the array is contiguous and its last axis has `UNITS` numbers."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        addresses = _addresses(context, builder, signature, *given)
        return _join(builder, [builder.load(each, align=8) for each in addresses])

    return (_LANES(array, types.intp), emit) if array.layout == "C" else None


@_intrinsic
def _put(_: Any, array: Any, row: Any, values: Any) -> Any:
    """`array[row] = values`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        addresses = _addresses(context, builder, signature, *given[:2])
        for piece, address in zip(_split(builder, given[2]), addresses, strict=True):
            builder.store(piece, address, align=8)

    return (types.void(array, types.intp, values), emit) if array.layout == "C" else None


@_intrinsic
def _added(_: Any, total: Any, factors: Any, values: Any) -> Any:
    """`total + factors * values`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return _by_pieces(builder, partial(_fused, builder), *given[1:], given[0])

    return total(total, factors, values), emit


@_intrinsic
def _active(_: Any, signs: Any, values: Any) -> Any:
    """`np.where(signs <= 0, 0, values)`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        def step(signs: Any, values: Any) -> Any:
            zeros = values.type(None)
            return builder.select(builder.fcmp_ordered("<=", signs, zeros), zeros, values)

        return _by_pieces(builder, step, *given)

    return _LANES(signs, values), emit


@_intrinsic
def _dot(_: Any, left: Any, right: Any) -> Any:
    """`left @ right`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        total = _PIECES[-1](None)
        for pieces in zip(*(_split(builder, each) for each in given), strict=True):
            for start in range(0, pieces[0].type.count, 4):
                left, right = (_take(builder, each, [*range(start, start + 4)]) for each in pieces)
                total = _fused(builder, left, right, total)
        a, b, c, d = (builder.extract_element(total, ir.IntType(32)(n)) for n in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(left, right), emit


class Layers(NamedTuple):
    """A network's weights, in contiguous arrays whose last axis is the units."""

    first: Floats
    """Inputs x units."""
    inner: Floats
    """Layers x units x units."""
    biases: Floats
    """Hidden layers x units."""
    last: Floats
    """Classes x units."""
    last_biases: Floats


@_kernel
def aligned(array: Floats) -> Floats:
    """Copy it to a multiple of 32 bytes, as Numba does, so that no load spans two cache lines."""
    return array.copy()


@partial(_kernel, inline=True)
def _sums(rows: Floats, places: Any, weights: Floats, first: int, start: Any) -> Any:
    """`start + rows[place] @ weights[first:]` for the first `_TOGETHER` of four places."""
    front = back = _paired(start, start)
    for each in range(rows.shape[1]):
        shared = _paired(_row(weights, first + each), _row(weights, first + each))
        one, two = rows[np.uint64(places[0]), each], rows[np.uint64(places[1]), each]
        front = _added(front, _paired(_filled(one), _filled(two)), shared)
        if _TOGETHER == 4:
            one, two = rows[np.uint64(places[2]), each], rows[np.uint64(places[3]), each]
            back = _added(back, _paired(_filled(one), _filled(two)), shared)
    return _parted(front) + _parted(back)


@_kernel
def product(rows: Floats, weights: Floats, start: Floats, out: Floats) -> None:
    """`out[:] = rows @ weights + start`, added in that order."""
    last = len(rows) - 1
    for one in range(0, len(rows), _TOGETHER):
        places = one, min(one + 1, last), min(one + 2, last), min(one + 3, last)
        sums = _sums(rows, places, weights, 0, _filled(0.0))
        for each in range(_TOGETHER):
            _put(out, places[each], _added(sums[each], _filled(1.0), _row(start, 0)))


@_kernel
def _onward(layers: Layers, values: Floats, count: int) -> None:
    """From the first layer's outputs for `count` rows in `values[0]`, fills in the others'."""
    for layer in range(len(layers.inner)):
        rows, biases = values[layer], _row(layers.biases, layer + 1)
        for one in range(0, count, _TOGETHER):
            sums = _sums(
                rows, (one, one + 1, one + 2, one + 3), layers.inner, layer * UNITS, biases
            )
            for each in range(_TOGETHER):
                _put(values, (layer + 1) * _BLOCK + one + each, _active(sums[each], sums[each]))


@_kernel
def _from_inputs(layers: Layers, values: Floats, inputs: Floats) -> None:
    product(inputs, layers.first, layers.biases, values[0])
    for row in range(len(inputs)):
        _put(values, row, _active(_row(values, row), _row(values, row)))
    _onward(layers, values, len(inputs))


@_kernel
def _read_out(layers: Layers, values: Floats, logits: Floats) -> None:
    for row in range(len(logits)):
        top = _row(values, len(layers.inner) * _BLOCK + row)
        for each in range(logits.shape[1]):
            logits[row, each] = layers.last_biases[each] + _dot(top, _row(layers.last, each))


@_kernel
def logits_at_inputs(layers: Layers, inputs: Floats) -> Floats:
    logits = np.empty((len(inputs), len(layers.last)))
    values = np.zeros((len(layers.biases), _BLOCK, UNITS))
    for start in range(0, len(inputs), _BLOCK):
        _from_inputs(layers, values, inputs[start : start + _BLOCK])
        _read_out(layers, values, logits[start : start + _BLOCK])
    return logits


@_kernel
def logits_at_codes(layers: Layers, rows: Codes, starts: Indices, terms: Floats) -> Floats:
    """The first layer's weighted sums are `terms[starts + rows].sum(axis=1)`."""
    logits = np.empty((len(rows), len(layers.last)))
    values = np.zeros((len(layers.biases), _BLOCK, UNITS))
    for start in range(0, len(rows), _BLOCK):
        count = min(_BLOCK, len(rows) - start)
        for row in range(count):
            total = _row(layers.biases, 0)
            for each in range(rows.shape[1]):
                level = starts[each] + rows[np.uint64(start + row), each]
                total = _added(total, _filled(1.0), _row(terms, level))
            _put(values, row, _active(total, total))
        _onward(layers, values, count)
        _read_out(layers, values, logits[start : start + count])
    return logits


@_kernel
def gradients(layers: Layers, inputs: Floats, targets: Indices) -> Floats:
    """Rows x inputs: the gradient of each row's target logit."""
    found, depth = np.empty(inputs.shape), len(layers.inner)
    values, flowing = np.zeros((depth + 1, _BLOCK, UNITS)), np.zeros((_BLOCK, UNITS))
    backward, zeros = np.ascontiguousarray(layers.inner.transpose(0, 2, 1)), np.zeros(UNITS)
    for start in range(0, len(inputs), _BLOCK):
        count = min(_BLOCK, len(inputs) - start)
        _from_inputs(layers, values, inputs[start : start + count])
        for row in range(count):
            _put(flowing, row, _row(layers.last, targets[start + row]))
        for layer in range(depth, -1, -1):
            for row in range(count):
                _put(flowing, row, _active(_row(values, layer * _BLOCK + row), _row(flowing, row)))
            if layer:
                product(flowing[:count], backward[layer - 1], zeros, flowing)
        for row in range(count):
            own = _row(flowing, row)
            for each in range(inputs.shape[1]):
                found[np.uint64(start + row), each] = _dot(own, _row(layers.first, each))
    return found
