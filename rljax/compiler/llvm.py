"""What the two back ends ask of llvmlite."""

import functools
from typing import Any


@functools.cache
def binding() -> Any:
    import llvmlite.binding as llvm  # slow to import, and networks never need it

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def optimised(text: str, machine: Any) -> Any:
    """The module, for `machine`. No instruction has a fast-math flag, so no pass can change a rounding."""
    llvm = binding()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)  # 2 takes longer, and the code is no faster
    tuning.slp_vectorization = tuning.loop_interleaving = False  # they cost more in compiling than they save
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
