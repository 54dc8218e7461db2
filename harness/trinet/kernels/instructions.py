"""The few operations that Python has no words for. They are portable LLVM, but for one faster form on x86."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from trinet.core.packing import FIELDS, TILE_COLUMNS, TILE_ROWS, WIDTHS

BATCHES = (8, 4, 1)
"""How many vectors can share one unpacking of a tile."""
PREFETCH_BYTES = 4096
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
BYTE_LANES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 0
"""How many bytes this CPU multiplies at once, if it can. Ternary weights times int8 then go twice as fast."""
AS_BYTES = 1
"""In place of a tile's 2 bits, for that form."""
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


def _words(builder: Any, tile: Any, bits: int) -> list[Any]:
    for word in range(bits):
        ahead = _at(builder, tile, 64 * word + PREFETCH_BYTES, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [ahead.type, I32, I32, I32])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [ahead.type], kind), [ahead, I32(0), I32(3), I32(1)]
        )
    return [builder.load(_at(builder, tile, word, WORD), align=2) for word in range(bits)]


def _everywhere(builder: Any, start: Any, index: int) -> Any:
    """Four bytes of a vector, for each row of a tile."""
    four = builder.load(_at(builder, start, index, ir.VectorType(I32, 1)), align=2)
    return builder.bitcast(_pick(builder, four, [0] * TILE_ROWS), WORD)


def _pair_sums(builder: Any, products: Any) -> Any:
    return builder.add(*(_pick(builder, products, range(lane, TILE_COLUMNS, 2)) for lane in (0, 1)))


def _add_into(builder: Any, sums: Any, total: Any) -> None:
    into = _at(builder, sums, 0, total.type)
    builder.store(builder.add(builder.load(into, align=4), total), into, align=4)


def _byte_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """The sums of neighbouring bytes' products."""
    lanes, name = BYTE_LANES // 2, "avx512.pmaddubs.w.512" if BYTE_LANES == 64 else "avx2.pmadd.ub.sw"
    operand = ir.VectorType(ir.IntType(8), BYTE_LANES)
    kind = ir.FunctionType(ir.VectorType(I16, lanes), [operand] * 2)
    multiply = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}")
    parts = [
        builder.call(
            multiply,
            [builder.bitcast(_pick(builder, each, range(at, at + lanes)), operand) for each in (unsigned, signed)],
        )
        for at in range(0, TILE_COLUMNS, lanes)
    ]
    return builder.shuffle_vector(parts[0], parts[-1], PRODUCTS(list(range(TILE_COLUMNS))))


def _byte_tile(builder: Any, tile: Any, starts: list[Any], sums: list[Any]) -> None:
    """Each weight counts as 2 more than it is, and the sums are int32."""
    totals = [WORD(0)] * len(starts)
    for index, word in enumerate(_words(builder, tile, 2)):
        for quarter in range(4):
            weights = builder.and_(builder.lshr(builder.xor(word, WORD(0xAAAA)), WORD(2 * quarter)), WORD(0x0303))
            for vector, start in enumerate(starts):
                products = _byte_products(builder, weights, _everywhere(builder, start, 4 * index + quarter))
                totals[vector] = builder.add(totals[vector], products)
    for into, total in zip(sums, totals, strict=True):
        _add_into(builder, into, _pair_sums(builder, builder.sext(total, PRODUCTS)))


def _tile(builder: Any, bits: int, tile: Any, starts: list[Any], sums: list[Any]) -> None:
    words, totals = _words(builder, tile, bits), [ir.VectorType(I32, TILE_ROWS)(0)] * len(starts)
    for field in range(FIELDS):
        weights = _field(builder, words, field, bits)
        for vector, start in enumerate(starts):
            products = builder.mul(weights, builder.sext(_everywhere(builder, start, field), PRODUCTS))
            totals[vector] = builder.add(totals[vector], _pair_sums(builder, products))
    for into, total in zip(sums, totals, strict=True):
        _add_into(builder, into, builder.sext(total, TOTALS))


@intrinsic
def add_tile(_: Any, bits: Any, batch: Any, tile: Any, vectors: Any, stride: Any, sums: Any, sums_stride: Any) -> Any:
    """Add one tile's products with `batch` vectors to their sums. Operands within ±2,047 keep each within 32 bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        done = builder.append_basic_block()
        choice = builder.switch(builder.add(builder.shl(args[0], I64(4)), args[1]), done)
        for width in (*WIDTHS, AS_BYTES) if BYTE_LANES else WIDTHS:
            for count in BATCHES:
                choice.add_case(I64(16 * width + count), case := builder.append_basic_block())
                builder.position_at_end(case)
                places = (
                    [builder.add(first, builder.mul(step, I64(vector))) for vector in range(count)]
                    for first, step in (args[3:5], args[5:])
                )
                if width == AS_BYTES:
                    _byte_tile(builder, args[2], *places)
                else:
                    _tile(builder, width, args[2], *places)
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
