"""A kernel as machine code for this CPU, run on all its cores."""

import ctypes
import functools
import importlib.metadata
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from rljax.base.machine import cores
from rljax.compiler import llvm
from rljax.compiler.builder import ROW_LOOP
from rljax.compiler.cache import cached
from rljax.compiler.program import Unsupported
from rljax.compiler.source import FLUSH_TO_ZERO, Source

_ALIGNMENT, _PARTS_A_CORE, _MOST_KEPT = 64, 4, 2**26
_THREAD = threading.local()
_HALF_WIDTH_UNITS = ("znver4",)  # they take a 512-bit operation in two halves, and are faster without
# By architecture: how to save the floating-point mode, to flush tiny numbers to zero, and to restore it.
_FLUSHING = {
    "x86_64": (
        "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
        "%mode = alloca i32\n%flushing = alloca i32\ncall void @llvm.x86.sse.stmxcsr(ptr %mode)\n"
        f"store i32 {0x9FC0}, ptr %flushing\ncall void @llvm.x86.sse.ldmxcsr(ptr %flushing)",
        "call void @llvm.x86.sse.ldmxcsr(ptr %mode)",
    ),
    "aarch64": (
        "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
        f"%mode = call i64 @llvm.aarch64.get.fpcr()\n%flushing = or i64 %mode, {1 << 24}\n"
        "call void @llvm.aarch64.set.fpcr(i64 %flushing)",
        "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    ),
}


def _processor() -> tuple[str, str]:
    """Its name and features. RLJAX_CPU names another to compile for, such as haswell to keep to AVX2."""
    binding, name = llvm.binding(), os.environ.get("RLJAX_CPU")
    return (name, "") if name else (binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def host_machine() -> Any:
    target = llvm.binding().Target.from_default_triple()
    # With a smaller code model, LLVM aborts if it happens to load the code over 2 GiB from its constants.
    return target.create_target_machine(*_processor(), opt=2, reloc="static", codemodel="large", jit=True)


def _architecture() -> str:
    return llvm.binding().get_default_triple().partition("-")[0].replace("arm64", "aarch64")


def _module_text(source: Source) -> str:
    """With `@entry(first, last, scratch, pointers)`, which does the runs from `first` to `last`."""
    declarations, flush, restore = _FLUSHING[_architecture()]
    numbers, bits = range(source.pointers), 256 if _processor()[0] in _HALF_WIDTH_UNITS else 512
    loads = "\n".join(
        f"%at{k} = getelementptr ptr, ptr %pointers, i64 {k}\n%p{k} = load ptr, ptr %at{k}" for k in numbers
    )
    entry = f"""
define void @entry(i64 %first, i64 %last, ptr %scratch, ptr %pointers) {{
start:
{flush}
{loads}
br label %turn
turn:
%run = phi i64 [%first, %start], [%next, %turn]
call void @runs(i64 %run, i64 %last, ptr %scratch{"".join(f", ptr %p{k}" for k in numbers)}) noinline
%next = add i64 %run, {source.width}
%more = icmp ule i64 %next, %last
br i1 %more, label %turn, label %done
done:
{restore}
ret void
}}
attributes #0 = {{ {FLUSH_TO_ZERO} "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}
; Unrolled, a row would be vectorised across the rows instead, with many shuffles.
{ROW_LOOP} = distinct !{{{ROW_LOOP}, !{{!"llvm.loop.unroll.disable"}}}}"""
    return "\n".join([source.text, declarations, entry])


@functools.lru_cache(maxsize=256)
def _machine_code(source: Source) -> Any:
    binding, machine = llvm.binding(), host_machine()
    text = _module_text(source)
    tools = binding.llvm_version_info, machine.triple, _processor(), importlib.metadata.version("rljax-engine")
    code = cached(f"{tools}{text}", lambda: machine.emit_object(llvm.optimised(text, machine)))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    entry: Any = signature(engine.get_function_address("entry"))
    entry.engine = engine  # which owns the code
    return entry


@functools.cache
def _pool(process: int, name: str, threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, f"rljax-{name}")


def _compiler() -> ThreadPoolExecutor:
    """LLVM does one thing at a time, and meanwhile Python can trace the next kernel."""
    return _pool(os.getpid(), "compiler", 1)


def wait_for_compiler() -> None:
    _compiler().submit(int).result()


def _scratch(size: int) -> int:
    """The address of this thread's scratch. It is kept, since fresh pages cost more than a short run does."""
    if len(getattr(_THREAD, "scratch", ())) < size + _ALIGNMENT:
        _THREAD.scratch = np.empty(size + _ALIGNMENT, np.uint8)
    return -(-_THREAD.scratch.ctypes.data // _ALIGNMENT) * _ALIGNMENT


class CpuKernel:
    def __init__(self, source: Source, threads: int) -> None:
        if _architecture() not in _FLUSHING:
            raise Unsupported(f"there is no kernel for {_architecture()} processors")
        self._source, self._entry, self._threads = source, _compiler().submit(_machine_code, source), threads

    def run(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        """Fill `results`. All the arrays are contiguous, and have the shapes and dtypes of the program."""
        source, runs = self._source, len(results[0])
        pointers = np.array([array.ctypes.data for array in (*arguments, *source.constants, *results)], np.uintp)
        parts = self._threads * _PARTS_A_CORE if self._threads > 1 else 1
        size = source.width * -(-runs // (source.width * parts))

        def part(first: int) -> None:
            last = min(first + size, runs) - 1
            self._entry.result()(first, last, _scratch(source.scratch_bytes), pointers.ctypes.data)
            if source.scratch_bytes > _MOST_KEPT:
                del _THREAD.scratch

        list((_pool(os.getpid(), "kernel", cores()).map if runs > size else map)(part, range(0, runs, size)))

    def __call__(self, arguments: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]) -> list[jax.Array]:
        """In traced code. XLA lends its buffers, so nothing is copied on the way."""

        def callback(context: Any, outputs: Any, *inputs: Any) -> None:
            self.run(list(map(np.asarray, inputs)), list(map(np.asarray, outputs)))

        return buffer_callback(callback, list(results), input_output_aliases=dict(self._source.overwrites))(*arguments)
