"""Compiles a kernel for this processor, and runs it on PyTorch's own threads."""

import ctypes
import inspect
import itertools
import struct
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir
from torch import Tensor

from gatenas.accel.kernels import KernelError
from gatenas.accel.kernels.language import BUILDER, FLOAT, INT, LANES, POINTER, Array, Int, Real, loop
from gatenas.progress import say

KINDS = {Array: (POINTER, "Q"), Int: (INT, "q"), Real: (FLOAT, "f4x")}
"""What a kernel may take, with its type in LLVM and its eight bytes in `struct`."""
FAILURES: list[str] = []
"""Why kernels could not be compiled in this process."""
_SERIAL, _COMPILING = itertools.count(), threading.Lock()


class Thread(NamedTuple):
    """Which of the threads that share a kernel's work this is."""

    number: Int
    total: Int

    def share(self, count: Int) -> tuple[Int, Int]:
        """Return where this thread's part of `count` things starts and stops."""
        return count * self.number // self.total, count * (self.number + 1) // self.total


class Kernel:
    """Decorates a function of a `Thread` and some symbols. Call it with float32 tensors and numbers in their place.

    A keyword argument is a constant: the kernel is compiled once for each of its values.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        _, *parameters = inspect.signature(function).parameters.values()
        self._function = function
        self._kinds = [Int, *(one.annotation for one in parameters if one.kind != one.KEYWORD_ONLY)]
        self._layout = struct.Struct("=" + "".join(KINDS[kind][1] for kind in self._kinds))
        self._address = cache(self._compiled)

    def __call__(self, *arguments: Tensor | float, **constants: Any) -> None:
        if torch.is_grad_enabled():
            raise NotImplementedError("the CPU kernels have no gradients of gradients")
        threads = torch.get_num_threads()
        values = [one if isinstance(one, (int, float)) else one.data_ptr() for one in arguments]
        address = self._address(**constants)
        _parallel_for()(0, threads, 1, address, self._layout.pack(threads, *values))

    def _compiled(self, **constants: int | str) -> int:
        with _COMPILING:
            function = self._trace(constants)
            try:
                _parallel_for()
                return _compile(function)
            except Exception as error:  # such as a system that forbids executable memory
                FAILURES.append(cause := f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")
                say(f"Using PyTorch's own layers, since a CPU kernel could not be compiled ({cause}).")
                raise KernelError(cause) from error

    def _trace(self, constants: dict[str, int | str]) -> ir.Function:
        signature = ir.FunctionType(ir.VoidType(), [INT, INT, POINTER])
        function = ir.Function(ir.Module(), signature, f"{self._function.__name__}.{next(_SERIAL)}")
        function.attributes.add("nounwind")
        builder = ir.IRBuilder(function.append_basic_block())
        first, last, packed = function.args
        BUILDER.set(builder)
        threads, *arguments = (
            kind(builder.load(builder.gep(packed, [INT(place)], source_etype=INT), typ=KINDS[kind][0]))
            for place, kind in enumerate(self._kinds)
        )
        for number in loop(Int(first), Int(last)):
            self._function(Thread(number, threads), *arguments, **constants)
        builder.ret_void()
        return function


def _compile(function: ir.Function) -> int:
    """Return the address of a function's machine code. Only one thread at a time may be in here."""
    machine, engine = _backend()
    module = binding.parse_assembly(str(function.module))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # variables become registers; other passes triple the wait and gain nothing
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    engine.add_module(module)
    engine.finalize_object()
    return engine.get_function_address(function.name)


def dense(images: Tensor) -> Tensor:
    """Return images that lie in memory as kernels read them: N x H x W x C, with no gaps."""
    return images.contiguous(memory_format=torch.channels_last)


def blank(count: int, channels: int, height: int, width: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return room for such images."""
    return torch.empty(count, channels, height, width, dtype=dtype, device="cpu", memory_format=torch.channels_last)


def buffers(floats: int) -> tuple[Tensor, int]:
    """Return scratch memory for each thread, and the distance from one thread's to the next."""
    stride = round_up(floats, 2 * LANES) + 2 * LANES
    return torch.empty(torch.get_num_threads(), stride, dtype=torch.float32, device="cpu"), stride


def round_up(count: Any, multiple: int) -> Any:
    """Round a number, or a symbol for one, up to a multiple."""
    return (count + (multiple - 1)) // multiple * multiple


def available() -> bool:
    """Return whether the kernels suit this processor, and none has failed to compile."""
    return not FAILURES and _has_vectors()


@cache
def _has_vectors() -> bool:
    """Without a fused multiply-add on 8 floats, the kernels are no gain."""
    features = binding.get_host_cpu_features()
    return bool(features.get("avx2") and features.get("fma"))


@cache
def _backend() -> tuple[binding.TargetMachine, binding.ExecutionEngine]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target, features = binding.Target.from_default_triple(), binding.get_host_cpu_features().flatten()
    machine = target.create_target_machine(binding.get_host_cpu_name(), features, jit=True)
    return machine, binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


@cache
def _parallel_for() -> Callable[..., int]:
    """Return `at::parallel_for` from PyTorch's stable C interface. A pool of our own would fight with its threads."""
    libraries = Path(torch.__file__).with_name("lib").glob("*torch_cpu.*")
    function = ctypes.CDLL(next(str(path) for path in libraries if path.suffix != ".lib")).torch_parallel_for
    function.argtypes = [*[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_char_p]
    return function
