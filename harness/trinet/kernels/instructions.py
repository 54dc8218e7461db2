"""The few operations that Python has no words for. They are portable LLVM, which each CPU does its own way."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from trinet.core.packing import FIELDS, TILE_COLUMNS, TILE_ROWS, WIDTHS

BATCHES = (8, 4, 1)
"""How many vectors can share one unpacking of a tile."""
PREFETCH_BYTES = 2048
I16, I32, I64 = map(ir.IntType, (16, 32, 64))
WORD, PRODUCTS, TOTALS = (
    ir.VectorType(I16, TILE_COLUMNS),
    ir.VectorType(I32, TILE_COLUMNS),
    ir.VectorType(I64, TILE_ROWS),
)


def _at(builder: Any, base: Any, offset: int, kind: Any) -> Any:
    return builder.gep(builder.inttoptr(base, kind.as_pointer()), [I64(offset)])


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def _field(builder: Any, words: list[Any], field: int, bits: int) -> Any:
    word, offset = divmod(field * bits, 16)
    if (over := offset + bits - 16) <= 0:
        top = builder.shl(words[word], WORD(-over))
    else:
        top = builder.or_(builder.shl(words[word + 1], WORD(16 - over)), builder.lshr(words[word], WORD(over)))
    return builder.sext(builder.ashr(top, WORD(16 - bits)), PRODUCTS)


def _tile(
    builder: Any, bits: int, batch: int, tile: Any, vectors: Any, stride: Any, sums: Any, sums_stride: Any
) -> None:
    words = [builder.load(_at(builder, tile, word, WORD), align=2) for word in range(bits)]
    for word in range(bits):
        ahead = _at(builder, tile, 64 * word + PREFETCH_BYTES, ir.IntType(8))
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [ahead.type], ir.FunctionType(ir.VoidType(), [ahead.type, I32, I32, I32])
        )
        builder.call(hint, [ahead, I32(0), I32(3), I32(1)])
    totals = [ir.VectorType(I32, TILE_ROWS)(0)] * batch
    starts = [builder.add(vectors, builder.mul(stride, I64(vector))) for vector in range(batch)]
    for field in range(FIELDS):
        weights = _field(builder, words, field, bits)
        for vector, start in enumerate(starts):
            pair = builder.load(_at(builder, start, field, ir.VectorType(I32, 1)), align=2)
            operands = builder.sext(builder.bitcast(_pick(builder, pair, [0] * TILE_ROWS), WORD), PRODUCTS)
            products = builder.mul(weights, operands)
            even, odd = (_pick(builder, products, range(lane, TILE_COLUMNS, 2)) for lane in (0, 1))
            totals[vector] = builder.add(totals[vector], builder.add(even, odd))
    for vector, total in enumerate(totals):
        into = _at(builder, builder.add(sums, builder.mul(sums_stride, I64(vector))), 0, TOTALS)
        builder.store(builder.add(builder.load(into, align=8), builder.sext(total, TOTALS)), into, align=8)


@intrinsic
def add_tile(_: Any, bits: Any, batch: Any, tile: Any, vectors: Any, stride: Any, sums: Any, sums_stride: Any) -> Any:
    """Add one tile's products with `batch` vectors to their sums. Operands within ±2,047 keep each within 32 bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        done = builder.append_basic_block()
        choice = builder.switch(builder.add(builder.shl(args[0], I64(4)), args[1]), done)
        for width in WIDTHS:
            for count in BATCHES:
                choice.add_case(I64(16 * width + count), case := builder.append_basic_block())
                builder.position_at_end(case)
                _tile(builder, width, count, *args[2:])
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 7), generate


@intrinsic
def atomic_add(_: Any, at: Any, amount: Any) -> Any:
    """Gives the value from before."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.atomic_rmw(
        "add", _at(builder, args[0], 0, I64), args[1], "seq_cst"
    )


@intrinsic
def atomic_load(_: Any, at: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.load_atomic(
        _at(builder, args[0], 0, I64), "acquire", 8
    )


@intrinsic
def atomic_store(_: Any, at: Any, value: Any) -> Any:
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.atomic_rmw(
        "xchg", _at(builder, args[0], 0, I64), args[1], "seq_cst"
    )


@intrinsic
def bit_length(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.sub(
        I64(64), builder.ctlz(args[0], cgutils.false_bit)
    )
