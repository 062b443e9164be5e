"""Portable SIMD for Numba: `WIDTH` numbers, one per unit, as one LLVM vector.

`lanes(array)` views a C-ordered array whose last axis has length `WIDTH`. Indexing the other axes reads
or writes a `Lanes` value, which does arithmetic like a number. LLVM splits each operation over the
registers that the processor has, so nothing here is particular to x86 or Arm.

Mixed operands take the wider precision of the vectors among them; a plain number never widens a vector.
Indices are neither checked nor wrapped. All of this exists in compiled code only.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np import arrayobj
from numpy.polynomial import chebyshev

from econbayes.arrays import Array, Floats, Singles

WIDTH = 16


class Mask(Protocol):
    """One truth value per lane."""

    def __and__(self, other: Self) -> Self: ...


class Lanes(Protocol):
    """One number per lane."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __radd__(self, other: float) -> Self: ...
    def __rsub__(self, other: float) -> Self: ...
    def __rmul__(self, other: float) -> Self: ...
    def __rtruediv__(self, other: float) -> Self: ...
    def __lt__(self, other: Self | float) -> Mask: ...
    def __ge__(self, other: Self | float) -> Mask: ...


class LaneArray(Protocol):
    """An array of `Lanes`."""

    def __getitem__(self, index: int | tuple[int, ...]) -> Lanes: ...
    def __setitem__(self, index: int | tuple[int, ...], value: Lanes | float) -> None: ...


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic] = np.float64) -> Array:
    """Zeros of shape `(*shape, WIDTH)`, placed so that no vector straddles two cache lines."""
    size = math.prod(shape) * WIDTH * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(*shape, WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


class _ViewType(types.Type):  # type: ignore[misc]
    def __init__(self, array: Any) -> None:
        self.array = array
        super().__init__(f"LaneArray({array})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), WIDTH))


class _ViewModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _ViewType) -> None:
        super().__init__(manager, kind, [("array", kind.array)])


register_model(_VectorType)(_VectorModel)
register_model(_ViewType)(_ViewModel)
_SINGLE, _DOUBLE, _MASK = _VectorType(types.float32), _VectorType(types.float64), _VectorType(types.boolean)
_CONTRACT = ("contract",)  # allows fused multiply-add, and no other liberty with rounding


def _widest(*kinds: Any) -> Any:
    """The vector type in which operands of these types are combined, or None if this is no vector operation."""
    if not all(kind in (_SINGLE, _DOUBLE) or isinstance(kind, types.Number) for kind in kinds):
        return None
    return _DOUBLE if _DOUBLE in kinds else _SINGLE if _SINGLE in kinds else None


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    vector = context.get_value_type(target)
    if source == target:
        return value
    if isinstance(source, _VectorType):
        return (builder.fpext if target == _DOUBLE else builder.fptrunc)(value, vector)
    number, index = context.cast(builder, value, source, target.dtype), ir.IntType(32)
    first = builder.insert_element(vector(ir.Undefined), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [_convert(context, builder, value, kind, _widest(*kinds)) for kind, value in zip(kinds, values, strict=True)]


def _constant(vector: Any, number: float) -> Any:
    return vector([number] * WIDTH)


def _define(key: Any, typer: Callable[..., Any], emit: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    """Teach Numba an operation. Its instructions are emitted in place, so it adds no function to compile."""
    type_callable(key)(lambda _: typer)
    for pattern in patterns:
        lower_builtin(key, *pattern)(emit)


def _function(name: str, typer: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    def function(*_: object) -> None:
        raise TypeError(f"{name} exists in compiled code only")

    function.__name__ = function.__qualname__ = name
    _define(function, typer, emit, (types.VarArg(types.Any),))
    return function


def _elementwise(instructions: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return instructions(builder, *_operands(context, builder, signature.args, values))

    return emit


def _define_operators() -> None:
    pairs = (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        emit = _elementwise(lambda builder, a, b, op=instruction: getattr(builder, op)(a, b, flags=_CONTRACT))
        for key in getattr(operator, name), getattr(operator, "i" + name):
            _define(key, lambda a, b: _widest(a, b), emit, *pairs)
    for key, symbol in (operator.lt, "<"), (operator.ge, ">="):
        emit = _elementwise(lambda builder, a, b, op=symbol: builder.fcmp_ordered(op, a, b))
        _define(key, lambda a, b: _MASK if _widest(a, b) else None, emit, *pairs)
    _define(operator.and_, lambda a, b: _MASK if a == b == _MASK else None, lambda _, b, s, x: b.and_(*x), pairs[0])


def _whole_numbers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """Those of a tuple, or a single one."""
    is_tuple = isinstance(kind, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, value), kind, strict=True) if is_tuple else [(value, kind)]
    return [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    view, index = signature.args[:2]
    array = context.make_array(view.array)(context, builder, builder.extract_value(values[0], 0))
    offset, positions = context.get_constant(types.intp, 0), _whole_numbers(context, builder, index, values[1])
    for position, length in zip(positions, cgutils.unpack_tuple(builder, array.shape)[:-1], strict=True):
        offset = builder.add(builder.mul(offset, length), position)
    vector = context.get_value_type(_VectorType(view.array.dtype))
    return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [offset])


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=4)


def _load_four(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    are_singles, kind = signature.args[0].array.dtype == types.float32, signature.return_type.dtype
    address = _address(
        context, builder, signature, [values[0], builder.shl(values[1], values[1].type(2 * are_singles))]
    )
    if are_singles:
        singles = (builder.load(builder.gep(address, [ir.IntType(64)(at)]), align=4) for at in range(4))
        parts = [_convert(context, builder, part, _SINGLE, kind) for part in singles]
    else:
        bits, words = kind.dtype.bitwidth, builder.load(address, align=4)
        words = builder.zext(words, whole := ir.VectorType(ir.IntType(bits), WIDTH))
        shifted = (builder.shl(words, _constant(whole, bits - 32 + 8 * at)) for at in range(4))
        highest = (builder.and_(word, _constant(whole, -(1 << bits - 8))) for word in shifted)
        parts = [builder.bitcast(part, context.get_value_type(kind)) for part in highest]
    return context.make_tuple(builder, signature.return_type, parts)


def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _convert(context, builder, values[2], signature.args[2], _VectorType(signature.args[0].array.dtype))
    builder.store(value, _address(context, builder, signature, values), align=4)
    return context.get_dummy_value()


def _part_of_row(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """The address of a matrix's entry, and which of the `WIDTH` entries from there on are in its row."""
    matrix = context.make_array(kind := signature.args[0])(context, builder, values[0])
    row, start = (context.cast(builder, values[at], signature.args[at], types.intp) for at in (1, 2))
    address = cgutils.get_item_pointer(context, builder, kind, matrix, [row, start])
    rest = builder.sub(builder.extract_value(matrix.shape, 1), start)
    rests = _convert(context, builder, rest, types.intp, _SINGLE)
    return address, builder.fcmp_ordered("<", rests.type(list(map(float, range(WIDTH)))), rests)


def _masked(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{WIDTH}f64.p0"), operands
    )


def _read_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (address, mask), vector = _part_of_row(context, builder, signature, values), context.get_value_type(_DOUBLE)
    return _masked(
        builder, "load", vector, builder.bitcast(address, vector.as_pointer()), ir.IntType(32)(8), mask, vector(None)
    )


def _write_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, mask = _part_of_row(context, builder, signature, values)
    _masked(
        builder,
        "store",
        ir.VoidType(),
        values[3],
        builder.bitcast(address, values[3].type.as_pointer()),
        ir.IntType(32)(8),
        mask,
    )
    return context.get_dummy_value()


def _has_rows(matrix: Any) -> bool:
    return bool(matrix.dtype == types.float64 and matrix.layout == "C")


def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, number = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    for_reading, to_level_2, of_data = number(0), number(2), number(1)
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
        [address, for_reading, to_level_2, of_data],
    )
    return context.get_dummy_value()


def _view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    view = cgutils.create_struct_proxy(signature.return_type)(context, builder)
    view.array = values[0]
    return impl_ret_borrowed(context, builder, signature.return_type, view._getvalue())


def _scratch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    aligned = context.subtarget()
    aligned.get_preferred_array_alignment = lambda _: 64
    shape = [*_whole_numbers(context, builder, signature.args[0], values[0]), context.get_constant(types.intp, WIDTH)]
    return arrayobj._empty_nd_impl(aligned, builder, signature.return_type, shape)._getvalue()


def _blank(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.return_type)(context, builder, _scratch(context, builder, signature, values))
    cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
    return array._getvalue()


def _blank_of(dtype: Any) -> Callable[..., Any]:
    return lambda shape: types.Array(dtype, 1 + (len(shape) if isinstance(shape, types.BaseTuple) else 1), "C")


def _cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _convert(context, builder, values[0], signature.args[0], signature.return_type)


def _where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    chosen = builder.select(values[0], *_operands(context, builder, signature.args[1:], values[1:]))
    # The fence keeps it from becoming a masked store, which some processors make slowly.
    return builder.call(_intrinsic(builder, "arithmetic.fence", chosen.type, 1), [chosen])


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _intrinsic(builder: Any, name: str, kind: Any, n_operands: int) -> Any:
    symbol = f"llvm.{name}.v{WIDTH}{kind.element.intrinsic_name}"
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * n_operands), symbol)


def _llvm_function(name: str) -> Callable[..., Any]:
    return _elementwise(lambda builder, x: builder.call(_intrinsic(builder, name, x.type, 1), [x]))


def _total(builder: Any, x: Any) -> Any:
    index, half = ir.IntType(32), WIDTH // 2
    while half:
        x = builder.fadd(x, builder.shuffle_vector(x, x, ir.VectorType(index, WIDTH)([i ^ half for i in range(WIDTH)])))
        half //= 2
    return builder.extract_element(x, index(0))


def _power_series(degree: int) -> list[float]:
    """For 2ʳ where |r| ≤ ½: Taylor's series, with its higher terms folded into the lower by Chebyshev's polynomials."""
    taylor = np.array([(math.log(2) / 2) ** order / math.factorial(order) for order in range(degree + 6)])
    higher = chebyshev.poly2cheb(taylor * (np.arange(len(taylor)) > degree))
    return list((taylor[: degree + 1] + chebyshev.cheb2poly(higher[: degree + 1])) * 2.0 ** np.arange(degree + 1))


def _clipped(builder: Any, x: Any, limit: float) -> Any:
    if x.type.element == ir.DoubleType():
        return _maximum(builder, _constant(x.type, -limit), _minimum(builder, _constant(x.type, limit), x))
    # By its bits, since the units that compare numbers are those that multiply.
    whole = ir.VectorType(ir.IntType(32), WIDTH)
    bits, high, low = (builder.bitcast(value, whole) for value in (x, *(_constant(x.type, s * limit) for s in (1, -1))))
    bits = builder.select(builder.icmp_signed("<", bits, high), bits, high)
    return builder.bitcast(builder.select(builder.icmp_unsigned("<", bits, low), bits, low), x.type)


def _multiply_add(builder: Any, *operands: Any) -> Any:
    return builder.call(_intrinsic(builder, "fmuladd", operands[0].type, 3), operands)


def _exp(builder: Any, x: Any) -> Any:
    """exp(x) = 2ⁿ · 2ʳ, with n the nearest whole number to x / log 2, and a polynomial for 2ʳ."""
    is_double = x.type.element == ir.DoubleType()
    bits, fraction, bias, degree, limit = (64, 52, 1023, 10, 700.0) if is_double else (32, 23, 0, 4, 40.0)
    vector, whole, x = x.type, ir.VectorType(ir.IntType(bits), WIDTH), _clipped(builder, x, limit)
    # Adding this number rounds to a whole number, and leaves n + bias in the lowest bits.
    rounder, to_base_2 = _constant(vector, 1.5 * 2**fraction + bias), _constant(vector, 1 / math.log(2))
    rounded = _multiply_add(builder, x, to_base_2, rounder)
    rest = _multiply_add(builder, x, to_base_2, builder.fsub(rounder, rounded))
    terms = [_constant(vector, term) for term in _power_series(degree)]
    series = terms.pop()
    while terms:
        series = _multiply_add(builder, series, rest, terms.pop())
    scale = builder.shl(builder.bitcast(rounded, whole), _constant(whole, fraction))
    if is_double:
        return builder.fmul(series, builder.bitcast(scale, vector))
    return builder.bitcast(builder.add(builder.bitcast(series, whole), scale), vector)


def _exponent(builder: Any, x: Any) -> Any:
    whole = ir.VectorType(ir.IntType(64), WIDTH)
    biased = builder.lshr(builder.bitcast(x, whole), _constant(whole, 52))
    # The same bits, under the exponent of 2⁵², are the number 2⁵² + biased.
    shifted = builder.bitcast(builder.or_(biased, _constant(whole, 1075 << 52)), x.type)
    return builder.fsub(shifted, _constant(x.type, 2.0**52 + 1023))


def _mantissa(builder: Any, x: Any) -> Any:
    whole = ir.VectorType(ir.IntType(64), WIDTH)
    fraction = builder.and_(builder.bitcast(x, whole), _constant(whole, (1 << 52) - 1))
    return builder.bitcast(builder.or_(fraction, _constant(whole, 1023 << 52)), x.type)


def _room_for(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    n_bits = 32 * 512 if "+avx512f" in context.codegen().magic_tuple()[2] else 16 * 256  # Arm's are 32 of 128 bits
    return context.get_constant(types.intp, n_bits // (WIDTH * signature.args[0].dtype.bitwidth))


def _equal(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered("==", a, b)


_define_operators()
_define(
    operator.getitem,
    lambda view, index: _VectorType(view.array.dtype) if isinstance(view, _ViewType) else None,
    _load,
    (_ViewType, types.Any),
)
_define(
    operator.setitem,
    lambda view, index, value: types.none if isinstance(view, _ViewType) else None,
    _store,
    (_ViewType, types.Any, types.Any),
)

_Unary = Callable[[Lanes], Lanes]
_Binary = Callable[[Lanes | float, Lanes | float], Lanes]

lanes: Callable[[Array], LaneArray] = _function("lanes", lambda a: _ViewType(a) if a.layout == "C" else None, _view)
# As `aligned_zeros`, in double precision and in single.
blank: Callable[[int | tuple[int, ...]], Floats] = _function("blank", _blank_of(types.float64), _blank)
blank_singles: Callable[[int | tuple[int, ...]], Singles] = _function("blank_singles", _blank_of(types.float32), _blank)
# The same, but not cleared.
scratch: Callable[[int | tuple[int, ...]], Floats] = _function("scratch", _blank_of(types.float64), _scratch)
scratch_singles: Callable[[int | tuple[int, ...]], Singles] = _function(
    "scratch_singles", _blank_of(types.float32), _scratch
)
# Asks for an entry that will soon be read. One beyond the array's end does no harm.
prefetch: Callable[[LaneArray, int | tuple[int, ...]], None] = _function("prefetch", lambda a, i: types.none, _prefetch)
# The nth four entries, in the precision of the last argument. Of 32-bit words it reads just the nth, and each of
# its bytes, from the highest, becomes a number's highest: 0x40 is then 2, and 0xC0 is −2.
load_four: Callable[[LaneArray, int, Lanes], tuple[Lanes, Lanes, Lanes, Lanes]] = _function(
    "load_four", lambda a, i, like: types.UniTuple(like, 4), _load_four
)
# The entries of a matrix's row from a column on, and zeros past its end; and the same written back.
read_row: Callable[[Floats, int, int], Lanes] = _function(
    "read_row", lambda matrix, row, start: _DOUBLE if _has_rows(matrix) else None, _read_row
)
write_row: Callable[[Floats, int, int, Lanes], None] = _function(
    "write_row", lambda matrix, row, start, x: types.none if _has_rows(matrix) and x == _DOUBLE else None, _write_row
)
single: Callable[[Lanes | float], Lanes] = _function("single", lambda x: _SINGLE, _cast)
double: Callable[[Lanes | float], Lanes] = _function("double", lambda x: _DOUBLE, _cast)
# The first in the precision of the second.
like: Callable[[Lanes, Lanes], Lanes] = _function("like", lambda x, model: model, _cast)
is_single: Callable[[Lanes], bool] = _function(
    "is_single",
    lambda x: types.boolean,
    lambda _, builder, signature, values: ir.IntType(1)(signature.args[0] == _SINGLE),
)
# How many such vectors the processor's registers hold. It is known while compiling, so a branch on it costs nothing.
room_for: Callable[[Lanes], int] = _function("room_for", lambda x: types.intp, _room_for)
zero_like: _Unary = _function("zero_like", lambda x: x, lambda _, builder, signature, values: values[0].type(None))
where: Callable[[Mask, Lanes | float, Lanes | float], Lanes] = _function("where", lambda m, a, b: _widest(a, b), _where)
equal: Callable[[Lanes, Lanes | float], Mask] = _function("equal", lambda a, b: _MASK, _elementwise(_equal))
# Where either operand is NaN, these two give the second.
maximum: _Binary = _function("maximum", lambda a, b: _widest(a, b), _elementwise(_maximum))
minimum: _Binary = _function("minimum", lambda a, b: _widest(a, b), _elementwise(_minimum))
sqrt: _Unary = _function("sqrt", lambda x: x, _llvm_function("sqrt"))
log: _Unary = _function("log", lambda x: x, _llvm_function("log"))
# In double precision exact to rounding within ±700; in single precision to 1e-5 within ±40. Constant beyond.
# Only double precision keeps a NaN.
exp: _Unary = _function("exp", lambda x: x, _elementwise(_exp))
# A positive double is mantissa · 2^exponent, with the mantissa in [1, 2).
exponent: _Unary = _function("exponent", lambda x: x if x == _DOUBLE else None, _elementwise(_exponent))
mantissa: _Unary = _function("mantissa", lambda x: x if x == _DOUBLE else None, _elementwise(_mantissa))
# The sum over the lanes, always in the same order.
total: Callable[[Lanes], float] = _function("total", lambda x: x.dtype, _elementwise(_total))
