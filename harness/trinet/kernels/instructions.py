"""The few operations on one number that Python has no words for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I64 = ir.IntType(64)


def _word(builder: Any, at: Any) -> Any:
    return builder.inttoptr(at, I64.as_pointer())


@intrinsic
def atomic_add(_: Any, at: Any, amount: Any) -> Any:
    """Gives the value from before."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.atomic_rmw(
        "add", _word(builder, args[0]), args[1], "seq_cst"
    )


@intrinsic
def atomic_load(_: Any, at: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.load_atomic(
        _word(builder, args[0]), "acquire", 8
    )


@intrinsic
def atomic_store(_: Any, at: Any, value: Any) -> Any:
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.atomic_rmw(
        "xchg", _word(builder, args[0]), args[1], "seq_cst"
    )


@intrinsic
def bit_length(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.sub(
        I64(64), builder.ctlz(args[0], cgutils.false_bit)
    )
