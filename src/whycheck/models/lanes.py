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
from numba.core.cgutils import pack_array
from numba.extending import intrinsic, models, register_model

from whycheck._arrays import Codes, Floats, Indices, compiled

UNITS = 20
_BLOCK = 32
"""Rows at a time: few enough that every layer's values stay in the nearest cache."""

# In fours, since LLVM would round a single vector of 20 up to 32.
_FOUR = ir.VectorType(ir.DoubleType(), 4)
_ALL = ir.ArrayType(_FOUR, UNITS // 4)
_ZEROS, _FLAGS = _FOUR(None), ["contract"]
# With sums in a fixed order, a row's output does not depend on its place among the others.
_kernel = partial(compiled, reorders=False)
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class Lanes(types.Type):
    """Numba's type for `UNITS` numbers that are held in registers."""


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _ALL)  # type: ignore[no-untyped-call]


_LANES = Lanes("Lanes")


def _address(context: Any, builder: Any, signature: Any, array: Any, row: Any) -> Any:
    """Where a row of a contiguous array starts."""
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.gep(builder.bitcast(data, _ALL.as_pointer()), [row])


def _by_fours(builder: Any, operation: Callable[..., Any], *operands: Any) -> Any:
    fours = [[builder.extract_value(each, n) for each in operands] for n in range(_ALL.count)]
    return pack_array(builder, [operation(*each) for each in fours])


@_intrinsic
def _zeros(_: Any) -> Any:
    return _LANES(), lambda *_: _ALL(None)


@_intrinsic
def _row(_: Any, array: Any, row: Any) -> Any:
    """`array[row]`, where the array is contiguous and its last axis has `UNITS` numbers."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, signature, *given), align=8)

    return (_LANES(array, types.intp), emit) if array.layout == "C" else None


@_intrinsic
def _put(_: Any, array: Any, row: Any, values: Any) -> Any:
    """`array[row] = values`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[2], _address(context, builder, signature, *given[:2]), align=8)

    return (types.void(array, types.intp, values), emit) if array.layout == "C" else None


@_intrinsic
def _added(_: Any, total: Any, factor: Any, values: Any) -> Any:
    """`total + factor * values`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        first = builder.insert_element(_ZEROS, given[1], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, _ZEROS, ir.VectorType(ir.IntType(32), 4)(None))

        def step(total: Any, values: Any) -> Any:
            return builder.fadd(total, builder.fmul(factors, values, flags=_FLAGS), flags=_FLAGS)

        return _by_fours(builder, step, given[0], given[2])

    return _LANES(total, types.float64, values), emit


@_intrinsic
def _active(_: Any, signs: Any, values: Any) -> Any:
    """`np.where(signs <= 0, 0, values)`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        def step(signs: Any, values: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<=", signs, _ZEROS), _ZEROS, values)

        return _by_fours(builder, step, *given)

    return _LANES(signs, values), emit


@_intrinsic
def _dot(_: Any, left: Any, right: Any) -> Any:
    """`left @ right`"""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        total = _ZEROS
        for four in range(_ALL.count):
            factors = (builder.extract_value(each, four) for each in given)
            total = builder.fadd(total, builder.fmul(*factors, flags=_FLAGS), flags=_FLAGS)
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
def product(rows: Floats, weights: Floats, start: Floats, out: Floats) -> None:
    """`out[:] = rows @ weights + start`, added in that order."""
    # Two rows at once, which share each load of the weights.
    for one in range(0, len(rows), 2):
        other = min(one + 1, len(rows) - 1)
        upper = lower = _zeros()
        for each in range(rows.shape[1]):
            shared = _row(weights, each)
            upper = _added(upper, rows[np.uint64(one), each], shared)
            lower = _added(lower, rows[np.uint64(other), each], shared)
        _put(out, one, _added(upper, 1.0, _row(start, 0)))
        _put(out, other, _added(lower, 1.0, _row(start, 0)))


@_kernel
def _onward(layers: Layers, values: Floats, count: int) -> None:
    """From the first layer's outputs for `count` rows in `values[0]`, fills in the others'."""
    for layer in range(len(layers.inner)):
        for one in range(0, count, 2):
            upper = lower = _row(layers.biases, layer + 1)
            for unit in range(UNITS):
                shared = _row(layers.inner, layer * UNITS + unit)
                upper = _added(upper, values[layer, one, unit], shared)
                lower = _added(lower, values[layer, one + 1, unit], shared)
            _put(values, (layer + 1) * _BLOCK + one, _active(upper, upper))
            _put(values, (layer + 1) * _BLOCK + one + 1, _active(lower, lower))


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
                total = _added(total, 1.0, _row(terms, level))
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
