"""Vectors of 512 bits as a numba type, with arithmetic, loads and stores.

A chart's support has a few dozen rows, too few for the compiler's own vectorised loops to pay.
Kernels pad their arrays to whole vectors instead, and step through them `WIDTH` entries at a time.
LLVM splits these vectors on processors that have narrower ones.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any
"""8 float64 or 16 float32 values. Arithmetic with a plain number applies it to every lane."""

WIDTH = 8
WIDTH_32 = 16


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 512 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Register a function from argument types to a signature and its code generator."""
    compiled: Callable[..., Any] = intrinsic(typer)
    return compiled


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, lanes: _LanesType) -> Any:
    if isinstance(given, _LanesType):
        return value
    empty = context.get_value_type(lanes)(ir.Undefined)
    number = context.cast(builder, value, given, lanes.dtype)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes.count)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    lanes = next(given for given in signature.args if isinstance(given, _LanesType))
    pairs = zip(values, signature.args, strict=True)
    return [_as_lanes(context, builder, value, given, lanes) for value, given in pairs]


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    indices = [(values[1], index_type)]
    if isinstance(index_type, types.BaseTuple):
        indices = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    offsets = [context.cast(builder, index, given, types.intp) for index, given in indices]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, offsets)
    vector = context.get_value_type(_LanesType(array_type.dtype))
    return builder.bitcast(pointer, vector.as_pointer())


def _define_operator(instruction: str, *operators: Any) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return next((given for given in (left, right) if isinstance(given, _LanesType)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, values))

    for function in operators:
        type_callable(function)(lambda context: result_type)
        lower_builtin(function, _LanesType, _LanesType)(generate)
        lower_builtin(function, _LanesType, types.Number)(generate)
        lower_builtin(function, types.Number, _LanesType)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


@_primitive
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, along the last axis. Bounds are not checked."""
    lanes = _LanesType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.load(address, align=4, typ=context.get_value_type(lanes))

    return lanes(array, index), generate


@_primitive
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, index, _LanesType(array.dtype)), generate


@_primitive
def pick(typing: Any, array: Any, positions: Any, shift: Any) -> Any:
    """The entries of a C-contiguous array at a tuple of flat positions, each plus `shift`."""
    lanes = _LanesType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(context.make_array(array)(context, builder, values[0]).data, values[2:])
        vector = context.get_value_type(lanes)(ir.Undefined)
        for lane, position in enumerate(cgutils.unpack_tuple(builder, values[1])):
            entry = builder.load(builder.gep(start, [position]))
            vector = builder.insert_element(vector, entry, ir.IntType(32)(lane))
        return vector

    return lanes(array, types.UniTuple(types.intp, lanes.count), types.intp), generate


@_primitive
def filled(typing: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_lanes(context, builder, values[0], number, signature.return_type)

    return _LanesType(number)(number), generate


@_primitive
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, count = values[0], lanes.count
        while count := count // 2:
            indices = ir.VectorType(ir.IntType(32), count)
            low = builder.shuffle_vector(vector, vector, indices(list(range(count))))
            high = builder.shuffle_vector(vector, vector, indices(list(range(count, 2 * count))))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), generate


@_primitive
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left < right else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second, *choices = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", first, second), *choices)

    return left(left, right, then, otherwise), generate


@_primitive
def at_most(typing: Any, lanes: Any, bound: Any) -> Any:
    """An integer whose bit i says whether lane i is at most `bound`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_ordered("<=", *_operands(context, builder, signature, values))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.count)), ir.IntType(64))

    return types.int64(lanes, bound), generate


@_primitive
def count_bits(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), generate


@_primitive
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), generate


def _call_llvm(builder: Any, name: str, vector: Any) -> Any:
    shape = ir.FunctionType(vector.type, [vector.type])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, [vector])


@_primitive
def square_root(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call_llvm(builder, "sqrt", values[0])

    return lanes(_LanesType(types.float64)), generate


@_primitive
def rounded(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call_llvm(builder, "rint", values[0])

    return lanes(_LanesType(types.float64)), generate


@_primitive
def power_of_two(typing: Any, lanes: Any) -> Any:
    """2 to each lane's power, which is a whole number from -1022 to 1023."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        short, long = (ir.VectorType(ir.IntType(bits), WIDTH) for bits in (32, 64))
        powers = builder.sext(builder.fptosi(values[0], short), long)
        exponents = builder.shl(builder.add(powers, long([1023] * WIDTH)), long([52] * WIDTH))
        return builder.bitcast(exponents, values[0].type)

    return lanes(_LanesType(types.float64)), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Start reading `count` cells from a flat position, which may lie beyond the array's end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cells = context.make_array(array)(context, builder, values[0]).data
        flag, address = ir.IntType(32), cgutils.voidptr_t
        shape = ir.FunctionType(ir.VoidType(), [address, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        end, cache_line = builder.add(values[1], values[2]), values[1].type(8)
        with cgutils.for_range_slice(builder, values[1], end, cache_line) as (position, _):
            line = builder.bitcast(builder.gep(cells, [position]), address)
            # For reading, into the second cache, as data.
            builder.call(hint, [line, flag(0), flag(2), flag(1)])

    return types.void(array, types.intp, types.intp), generate
