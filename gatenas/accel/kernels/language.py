"""The words that kernels are written in.

A kernel's function is run once, on symbols, and each operation on a symbol emits an instruction. So Python's own loops
and lists unroll into registers, while `loop` and `when` are decided as the kernel runs. Nothing checks an index: a
kernel's caller makes every buffer, at the size that the kernel needs.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Generic, Self, TypeVar

from llvmlite import ir

LANES = 8
"""Floats in a vector: one register of AVX2, or two of NEON."""
INT, FLOAT, POINTER = ir.IntType(64), ir.FloatType(), ir.PointerType()
VECTOR = ir.VectorType(FLOAT, LANES)
HALVES, WORDS = ir.VectorType(ir.IntType(16), LANES), ir.VectorType(ir.IntType(32), LANES)
ROUNDER = 1.5 * 2**23
"""Floats of this size are whole numbers."""
BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")


class _Symbol:
    def __init__(self, raw: ir.Value) -> None:
        self.raw = raw

    def _like(self, other: Any) -> ir.Value:
        return other.raw if isinstance(other, _Symbol) else ir.Constant(self.raw.type, other)


class Int(_Symbol):
    """A whole number, or the truth of a comparison. Only numbers that are not negative may be divided."""

    @classmethod
    def of(cls, value: "Int | int") -> "Int":
        return value if isinstance(value, Int) else cls(INT(int(value)))

    def __add__(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().add(self.raw, self._like(other)))

    def __sub__(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().sub(self.raw, self._like(other)))

    def __mul__(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().mul(self.raw, self._like(other)))

    def __floordiv__(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().udiv(self.raw, self._like(other)))

    def __mod__(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().urem(self.raw, self._like(other)))

    def __lt__(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().icmp_signed("<", self.raw, self._like(other)))

    def __gt__(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().icmp_signed(">", self.raw, self._like(other)))

    def __and__(self, other: "Int") -> "Int":
        return Int(BUILDER.get().and_(self.raw, other.raw))

    def at_most(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().select((self < other).raw, self.raw, self._like(other)))

    def at_least(self, other: "Int | int") -> "Int":
        return Int(BUILDER.get().select((self > other).raw, self.raw, self._like(other)))

    def real(self) -> "Real":
        return Real(BUILDER.get().sitofp(self.raw, FLOAT))


class Real(_Symbol):
    """A float, or a vector of them."""

    @classmethod
    def zeros(cls) -> "Real":
        return cls(VECTOR(0.0))

    @classmethod
    def of(cls, value: float) -> "Real":
        return cls(FLOAT(value))

    def __add__(self, other: "Real | float") -> "Real":
        return Real(BUILDER.get().fadd(self.raw, self._like(other), flags=["contract"]))

    def __sub__(self, other: "Real | float") -> "Real":
        return Real(BUILDER.get().fsub(self.raw, self._like(other), flags=["contract"]))

    def __mul__(self, other: "Real | float") -> "Real":
        return Real(BUILDER.get().fmul(self.raw, self._like(other), flags=["contract"]))

    def __truediv__(self, other: "Real | float") -> "Real":
        return Real(BUILDER.get().fdiv(self.raw, self._like(other)))

    def __lt__(self, other: "Real | float") -> Int:
        return Int(BUILDER.get().fcmp_ordered("<", self.raw, self._like(other)))

    def __gt__(self, other: "Real | float") -> Int:
        return Int(BUILDER.get().fcmp_ordered(">", self.raw, self._like(other)))

    def where(self, truth: Int, other: "Real | float") -> "Real":
        """Return this where `truth` holds, and `other` elsewhere."""
        return Real(BUILDER.get().select(truth.raw, self.raw, self._like(other)))

    def at_least(self, floor: "Real | float") -> "Real":
        """Return the larger of the two. A NaN stays one, so that divergence is noticed."""
        return Real(self._like(floor)).where(self < floor, self)

    def total(self) -> "Real":
        """Return the sum of a vector's lanes."""
        return Real(_intrinsic(f"llvm.vector.reduce.fadd.v{LANES}f32", FLOAT, FLOAT(-0.0), self.raw, flags=["reassoc"]))

    def largest(self) -> "Real":
        """Return the largest of a vector's lanes."""
        return Real(_intrinsic(f"llvm.vector.reduce.fmax.v{LANES}f32", FLOAT, self.raw, flags=["nnan"]))

    def sqrt(self) -> "Real":
        return Real(_intrinsic("llvm.sqrt.f32", FLOAT, self.raw))

    def at_most(self, ceiling: "Real | float") -> "Real":
        return Real(self._like(ceiling)).where(self > ceiling, self)

    def sigmoid(self) -> "Real":
        """Return 1 / (1 + 2^t) for a vector, with t = -x / ln 2 split into a whole exponent and a polynomial's rest."""
        builder, t = BUILDER.get(), (self * (-1 / math.log(2))).at_least(-126.0).at_most(126.0)
        shifted = t + ROUNDER  # whose lowest bits are now the nearest whole number
        rest, words = t - (shifted - ROUNDER), ir.VectorType(WORDS.element, self.raw.type.count)
        # Taylor's series, within 2e-7 for a rest of up to a half.
        power, *terms = (self.filled(math.log(2) ** order / math.factorial(order)) for order in range(6, -1, -1))
        for term in terms:
            power = power * rest + term
        exponent = builder.shl(builder.add(builder.bitcast(shifted.raw, words), words(127)), words(23))
        return self.filled(1.0) / (power * Real(builder.bitcast(exponent, self.raw.type)) + 1.0)

    def filled(self, value: float) -> "Real":
        """Return a constant of the same width."""
        return Real(self._like(value))

    @classmethod
    def joined(cls, vectors: Sequence["Real"]) -> "Real":
        """Return one wide vector. Its parts' instructions alternate, so that a long chain of them does not stall."""
        wide = (kind := ir.VectorType(FLOAT, LANES * len(vectors)))(ir.Undefined)
        for place, vector in enumerate(vectors):
            name = f"llvm.vector.insert.v{kind.count}f32.v{LANES}f32"
            wide = _intrinsic(name, kind, wide, vector.raw, INT(place * LANES))
        return cls(wide)

    def parts(self) -> list["Real"]:
        """Undo `joined`."""
        name = f"llvm.vector.extract.v{LANES}f32.v{self.raw.type.count}f32"
        return [Real(_intrinsic(name, VECTOR, self.raw, INT(lane))) for lane in range(0, self.raw.type.count, LANES)]

    def spread(self) -> "Real":
        """Return a vector with this float in every lane."""
        builder, index = BUILDER.get(), ir.IntType(32)
        first = builder.insert_element(VECTOR(ir.Undefined), self.raw, index(0))
        return Real(builder.shuffle_vector(first, first, ir.VectorType(index, LANES)(0)))


class Array(_Symbol):
    """Floats in memory. Indexing reads a whole vector, and writes whatever it is given."""

    def __add__(self, offset: Int | int) -> Self:
        return type(self)(BUILDER.get().gep(self.raw, [Int.of(offset).raw], source_etype=FLOAT))

    def __getitem__(self, offset: Int | int) -> Real:
        return Real(BUILDER.get().load((self + offset).raw, align=4, typ=VECTOR))

    def __setitem__(self, offset: Int | int, value: Real) -> None:
        BUILDER.get().store(value.raw, (self + offset).raw, align=4)

    def one(self, offset: Int | int) -> Real:
        """Read a single float."""
        return Real(BUILDER.get().load((self + offset).raw, align=4, typ=FLOAT))

    def whole(self, index: Int | int) -> Int:
        """Read one of a table of int64 numbers."""
        return Int(BUILDER.get().load((self + index * 2).raw, typ=INT))

    def follow(self, index: int) -> "Array":
        """Read one of a table of addresses."""
        return Array(BUILDER.get().inttoptr(self.whole(index).raw, POINTER))

    def pick(self, offsets: Sequence[Int]) -> Real:
        """Read a vector whose lanes lie apart."""
        vector = VECTOR(ir.Undefined)
        for lane, offset in enumerate(offsets):
            vector = BUILDER.get().insert_element(vector, self.one(offset).raw, INT(lane))
        return Real(vector)

    def copy(self, source: "Array", count: Int | int) -> None:
        size = Int.of(count * 4).raw
        _intrinsic("llvm.memcpy.p0.p0.i64", ir.VoidType(), self.raw, source.raw, size, ir.IntType(1)(0))

    def fetch(self) -> None:
        """Ask for this cache line ahead of its use. Any address will do."""
        _intrinsic("llvm.prefetch.p0", ir.VoidType(), self.raw, *map(ir.IntType(32), (0, 2, 1)))

    def clear(self, count: Int) -> None:
        _intrinsic("llvm.memset.p0.i64", ir.VoidType(), self.raw, ir.IntType(8)(0), (count * 4).raw, ir.IntType(1)(0))


class Bfloat16Array(Array):
    """bfloat16 numbers in memory, which are read and written as vectors of float32: their upper halves."""

    def __add__(self, offset: Int | int) -> Self:
        return type(self)(BUILDER.get().gep(self.raw, [Int.of(offset).raw], source_etype=HALVES.element))

    def __getitem__(self, offset: Int | int) -> Real:
        builder = BUILDER.get()
        bits = builder.zext(builder.load((self + offset).raw, align=2, typ=HALVES), WORDS)
        return Real(builder.bitcast(builder.shl(bits, WORDS(16)), VECTOR))

    def one(self, offset: Int | int) -> Real:
        builder = BUILDER.get()
        bits = builder.zext(builder.load((self + offset).raw, align=2, typ=HALVES.element), WORDS.element)
        return Real(builder.bitcast(builder.shl(bits, WORDS.element(16)), FLOAT))

    def __setitem__(self, offset: Int | int, value: Real) -> None:
        builder = BUILDER.get()
        rounded = builder.add(builder.bitcast(value.raw, WORDS), WORDS(0x8000))  # to the nearest
        builder.store(builder.trunc(builder.lshr(rounded, WORDS(16)), HALVES), (self + offset).raw, align=2)


def typed(array: Array, bfloat16: bool) -> Array:
    """Return a kernel's argument as what its tensor holds."""
    return Bfloat16Array(array.raw) if bfloat16 else array


Kind = TypeVar("Kind", Int, Real)


class Variable(Generic[Kind]):
    """A value that changes from one turn of a `loop` to the next."""

    def __init__(self, first: Kind) -> None:
        builder = BUILDER.get()
        with builder.goto_entry_block():
            self._slot = builder.alloca(first.raw.type)
        self._kind: type[Kind] = type(first)
        self.value = first

    @property
    def value(self) -> Kind:
        return self._kind(BUILDER.get().load(self._slot))

    @value.setter
    def value(self, new: Kind) -> None:
        BUILDER.get().store(new.raw, self._slot)


def loop(start: Int | int, stop: Int | int, step: Int | int = 1) -> Iterator[Int]:
    """Count upwards as `range` does, but as the kernel runs."""
    builder, counter = BUILDER.get(), Variable(Int.of(start))
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = counter.value
    builder.cbranch((index < stop).raw, body, after)
    builder.position_at_end(body)
    yield index
    counter.value = index + step
    builder.branch(test)
    builder.position_at_end(after)


def when(truth: Int) -> AbstractContextManager[None]:
    """Run a block only if `truth` holds."""
    return BUILDER.get().if_then(truth.raw)


def either(truth: Int) -> AbstractContextManager[tuple[AbstractContextManager[None], AbstractContextManager[None]]]:
    """Give two blocks: one that runs if `truth` holds, and one that runs if not."""
    return BUILDER.get().if_else(truth.raw)


def _intrinsic(name: str, result: ir.Type, *arguments: ir.Value, flags: Sequence[str] = ()) -> ir.Value:
    builder = BUILDER.get()
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments, fastmath=flags)
