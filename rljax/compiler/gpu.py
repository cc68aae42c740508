"""A kernel as PTX for an NVIDIA card, with a thread for each run."""

import functools
import re
from collections.abc import Sequence

import jax
import numpy as np

from rljax.compiler import llvm
from rljax.compiler.builder import ROW_LOOP
from rljax.compiler.source import FLUSH_TO_ZERO, Source

_OLDEST_CARD = "sm_75"  # the driver translates PTX for any later one
_WARP, _BLOCK, _ENOUGH_BLOCKS = 32, 128, 256
_REGISTERS = ("ctaid.x", "ntid.x", "tid.x")


@functools.lru_cache(maxsize=256)
def ptx(source: Source, runs: int) -> str:
    """The kernel `each_run(*arguments, *constants, *results, scratch)`, from a source of width 1."""
    # XLA aligns its buffers, and knowing so, LLVM loads a row of four at once.
    pointers = "".join(f"ptr align 16 %p{k}, " for k in range(source.pointers))
    declarations = "\n".join(f"declare i32 @llvm.nvvm.read.ptx.sreg.{name}()" for name in _REGISTERS)
    reads = "\n".join(f"%{name} = call i32 @llvm.nvvm.read.ptx.sreg.{name}()" for name in _REGISTERS)
    entry = f"""
define ptx_kernel void @each_run({pointers}ptr align 16 %all_scratch) #0 {{
{reads}
%before = mul i32 %ctaid.x, %ntid.x
%thread = add i32 %before, %tid.x
%run = zext i32 %thread to i64
%real = icmp ult i64 %run, {runs}
br i1 %real, label %work, label %done
work:
%skip = mul i64 %run, {source.scratch_bytes}
%scratch = getelementptr inbounds i8, ptr %all_scratch, i64 %skip
call void @runs(i64 %run, i64 %run, ptr %scratch{"".join(f", ptr %p{k}" for k in range(source.pointers))}) alwaysinline
br label %done
done:
ret void
}}
attributes #0 = {{ {FLUSH_TO_ZERO} }}
{ROW_LOOP} = distinct !{{{ROW_LOOP}}}"""
    machine = llvm.binding().Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(_OLDEST_CARD, opt=2)
    return machine.emit_assembly(llvm.optimised("\n".join([source.text, declarations, entry]), machine))


class GpuKernel:
    def __init__(self, source: Source) -> None:
        self._source = source

    def __call__(self, arguments: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]) -> list[jax.Array]:
        """In traced code: one launch. The target is XLA's own, and not promised, so `trust` tries it first."""
        source, runs = self._source, results[0].shape[0]
        block = _BLOCK if runs >= _BLOCK * _ENOUGH_BLOCKS else _WARP  # few runs are spread over all the card
        numbers = {"grid_x": -(-runs // block), "grid_y": 1, "grid_z": 1, "block_x": block, "block_y": 1, "block_z": 1}
        text = re.sub(r'["\\\n\t]', lambda found: f"\\{ord(found[0]):02X}", ptx(source, runs))
        fields = ['name = "each_run"', 'kernel_type = "ptx"', f'kernel_data = "{text}"']
        fields += [f"{name} = {number} : i32" for name, number in {**numbers, "shared_mem_bytes": 0}.items()]
        scratch = jax.ShapeDtypeStruct((runs, max(1, source.scratch_bytes)), np.uint8)
        call = jax.ffi.ffi_call(
            "__gpu$xla.gpu.ptx",
            [*results, scratch],
            input_output_aliases=dict(source.overwrites),
            custom_call_api_version=2,
            legacy_backend_config="{" + ", ".join(fields) + "}",
        )
        return list(call(*arguments, *source.constants))[:-1]
