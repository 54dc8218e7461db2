"""Tiles of weights times vectors, in vector instructions. They are portable LLVM, but for faster forms on x86."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from trinet.core.packing import FIELDS, TILE_COLUMNS, TILE_ROWS, WIDTHS

BATCHES = (8, 4, 1)
"""How many vectors can share one unpacking of a tile."""
PREFETCH_BYTES, WORD_BYTES = 4096, 2 * TILE_COLUMNS
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
BYTE_LANES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 0
"""How many bytes this CPU multiplies at once, if it can. Ternary weights times int8 then go twice as fast."""
HAS_VNNI = "+avx512vnni" in _FEATURES
"""Whether one instruction both multiplies and adds. It is slow to answer, so it needs several totals under way."""
AS_BYTES = 1
"""In place of a tile's 2 bits, for that form. Each weight then counts as 2 more than it is."""
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
WORD, PRODUCTS = ir.VectorType(I16, TILE_COLUMNS), ir.VectorType(I32, TILE_COLUMNS)
TOTALS, SUMS = ir.VectorType(I32, TILE_ROWS), ir.VectorType(I64, TILE_ROWS)


def _at(builder: Any, base: Any, offset: int, kind: Any) -> Any:
    return builder.gep(builder.inttoptr(base, kind.as_pointer()), [I64(offset)])


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def _x86(builder: Any, name: str, result: Any, operand: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [operand] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}")
    return builder.call(function, [builder.bitcast(value, operand) for value in values])


def _words(builder: Any, tile: Any, bits: int) -> list[Any]:
    for word in range(bits):
        ahead = _at(builder, tile, WORD_BYTES * word + PREFETCH_BYTES, I8)
        kind = ir.FunctionType(ir.VoidType(), [ahead.type, I32, I32, I32])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [ahead.type], kind), [ahead, I32(0), I32(3), I32(1)]
        )
    return [builder.load(_at(builder, tile, word, WORD), align=2) for word in range(bits)]


def _weights(builder: Any, tile: Any, bits: int) -> Iterator[Any]:
    """Four bytes of every row at a time: two weights, or with `AS_BYTES`, four."""
    words = _words(builder, tile, max(bits, 2))
    if bits == AS_BYTES:
        for word in (builder.xor(word, WORD(0xAAAA)) for word in words):
            yield from (builder.and_(builder.lshr(word, WORD(2 * quarter)), WORD(0x0303)) for quarter in range(4))
        return
    for word, offset in (divmod(field * bits, 16) for field in range(FIELDS)):
        if (over := offset + bits - 16) <= 0:
            top = builder.shl(words[word], WORD(-over))
        else:
            top = builder.or_(builder.shl(words[word + 1], WORD(16 - over)), builder.lshr(words[word], WORD(over)))
        yield builder.ashr(top, WORD(16 - bits))


def _everywhere(builder: Any, start: Any, index: int) -> Any:
    """Four bytes of a vector, for each row of a tile."""
    four = builder.load(_at(builder, start, index, ir.VectorType(I32, 1)), align=2)
    return builder.bitcast(_pick(builder, four, [0] * TILE_ROWS), WORD)


def _pair_sums(builder: Any, products: Any) -> Any:
    return builder.add(*(_pick(builder, products, range(lane, TILE_COLUMNS, 2)) for lane in (0, 1)))


def _multiply_add(builder: Any, bits: int, total: Any, weights: Any, operands: Any) -> Any:
    """Bytes without VNNI add up in 16 bits, and all else in 32."""
    if HAS_VNNI:
        # No total overflows, so saturating changes nothing. LLVM would split the other form in two.
        name = "avx512.vpdpbusd.512" if bits == AS_BYTES else "avx512.vpdpwssds.512"
        return _x86(builder, name, TOTALS, TOTALS, total, weights, operands)
    if bits != AS_BYTES:
        products = builder.mul(builder.sext(weights, PRODUCTS), builder.sext(operands, PRODUCTS))
        return builder.add(total, _pair_sums(builder, products))
    lanes, name = BYTE_LANES // 2, "avx512.pmaddubs.w.512" if BYTE_LANES == 64 else "avx2.pmadd.ub.sw"
    parts = [
        _x86(
            builder,
            name,
            ir.VectorType(I16, lanes),
            ir.VectorType(I8, BYTE_LANES),
            *(_pick(builder, each, range(at, at + lanes)) for each in (weights, operands)),
        )
        for at in range(0, TILE_COLUMNS, lanes)
    ]
    return builder.add(total, builder.shuffle_vector(parts[0], parts[-1], PRODUCTS(list(range(TILE_COLUMNS)))))


def _add_into(builder: Any, into: Any, values: Any) -> None:
    builder.store(builder.add(builder.load(into, align=8), values), into, align=8)


def _add_tiles(builder: Any, bits: int, batch: int, *places: Any) -> None:
    tiles, count, vectors, stride, sums, sums_stride = places

    def nth(first: Any, step: Any, index: Any) -> Any:
        return builder.add(first, builder.mul(step, index))

    ways = BATCHES[0] // batch if HAS_VNNI else 1
    totals = [[cgutils.alloca_once(builder, TOTALS) for _ in range(ways)] for _ in range(batch)]
    for total in (total for own in totals for total in own):
        builder.store(TOTALS(0), total)
    is_narrow = bits == AS_BYTES and not HAS_VNNI
    with cgutils.for_range(builder, count) as loop:
        first = nth(vectors, I64(TILE_COLUMNS if bits == AS_BYTES else WORD_BYTES), loop.index)
        running = [[WORD(0) if is_narrow else builder.load(total) for total in own] for own in totals]
        tile = nth(tiles, I64(max(bits, 2) * WORD_BYTES), loop.index)
        for index, weights in enumerate(_weights(builder, tile, bits)):
            for vector, own in enumerate(running):
                operands = _everywhere(builder, nth(first, stride, I64(vector)), index)
                own[index % ways] = _multiply_add(builder, bits, own[index % ways], weights, operands)
        for slots, values in zip(totals, running, strict=True):
            for total, value in zip(slots, values, strict=True):
                if is_narrow:
                    _add_into(builder, total, _pair_sums(builder, builder.sext(value, PRODUCTS)))
                else:
                    builder.store(value, total)
    for vector, own in enumerate(totals):
        whole = builder.sext(reduce(builder.add, map(builder.load, own)), SUMS)
        _add_into(builder, _at(builder, nth(sums, sums_stride, I64(vector)), 0, SUMS), whole)


@intrinsic
def add_tiles(
    _: Any, bits: Any, batch: Any, tiles: Any, count: Any, vectors: Any, stride: Any, sums: Any, sums_stride: Any
) -> Any:
    """Add the products of `count` tiles with `batch` vectors to their int64 sums. Each must be within 32 bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        done = builder.append_basic_block()
        choice = builder.switch(builder.add(builder.shl(args[0], I64(4)), args[1]), done)
        for width in (*WIDTHS, AS_BYTES) if BYTE_LANES else WIDTHS:
            for size in BATCHES:
                choice.add_case(I64(16 * width + size), case := builder.append_basic_block())
                builder.position_at_end(case)
                _add_tiles(builder, width, size, *args[2:])
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 8), generate
