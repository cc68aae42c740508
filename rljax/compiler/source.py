"""A program as one LLVM function, which reads the arguments of a few runs, does all their work, and writes results."""

from dataclasses import dataclass, field

import numpy as np

from rljax.compiler.builder import WIDE, Builder, Value
from rljax.compiler.memory import Scratch, Storage
from rljax.compiler.program import Region, Var
from rljax.compiler.tensors import Buffer, Tensor
from rljax.compiler.translation import Translator

# Numbers too small to be normal count as 0 on every machine, as they do in XLA on a CPU.
FLUSH_TO_ZERO = '"denormal-fp-math"="preserve-sign"'
Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Source:
    """`@runs(first, last, scratch, *arguments, *constants, *results)` does `width` runs, from `first` on.

    Lanes past run `last` repeat it, and their results are dropped. Only `scratch` and the results are written.
    The back end defines its attributes, `#0`, and `ROW_LOOP`.
    """

    text: str
    width: int
    scratch_bytes: int
    constants: list[np.ndarray] = field(compare=False)
    """They are passed like arguments, so equal sources can share their machine code."""
    pointers: int
    """How many arguments, constants and results it has."""
    overwrites: Pairs
    """Arguments, each with a result that may lie in the same memory."""


def write(program: Region, overwrites: Pairs, width: int, works_ahead: bool = False) -> Source:
    """Arguments that vary between runs, and all results, have a leading axis of runs. See `ahead` for the last."""
    code = Builder(width)
    scratch = Scratch(code, "%scratch")
    translator, first, last = (
        Translator(code, scratch, works_ahead),
        Value(code, "%first", WIDE),
        Value(code, "%last", WIDE),
    )

    def array(pointer: str, var: Var, own: bool) -> Buffer:
        if own:
            skip = code.intrinsic("umin", first + code.lane, last) * (var.size * var.dtype.itemsize)
            pointer = code.named(f"getelementptr inbounds i8, ptr {pointer}, {skip.typed}")
        return Buffer(code, var.shape, var.dtype, Storage(code, pointer, var.dtype, var.size))

    used = {f"%argument{k}": var for k, var in enumerate(program.arguments) if var in program.needs}
    doomed = {program.arguments[argument] for argument, _ in overwrites}
    copied = (var for var in used.values() if (var.varying and width > 1) or (var.large and var in doomed))
    copies = {var: translator.allocate(var.shape, var.dtype) for var in copied}
    with code.each_lane():
        for pointer, var in used.items():
            if var in copies:
                translator.fill(copies[var], array(pointer, var, True))
    given: dict[Var, Tensor] = {
        var: translator.settled(copies[var] if var in copies else array(pointer, var, var.varying))
        for pointer, var in used.items()
    }
    results = translator.region(program, given)
    with code.each_lane(), code.when(first + code.lane <= last):
        for k, (var, result) in enumerate(zip(program.results, results, strict=True)):
            translator.fill(array(f"%result{k}", var, True), result)
    counts = {"argument": len(program.arguments), "constant": len(translator.constants), "result": len(results)}
    shared = {name for argument, result in overwrites for name in (f"%argument{argument}", f"%result{result}")}
    names = [f"%{kind}{k}" for kind, count in counts.items() for k in range(count)]
    pointers = [f"ptr {name}" if name in shared else f"ptr noalias {name}" for name in names]
    parameters = ", ".join(["i64 %first", "i64 %last", "ptr noalias align 64 %scratch", *pointers])
    function = f"define internal void @runs({parameters}) #0 {{\n{code.text()}\nret void\n}}"
    text = "\n".join([*sorted(code.declarations), function, scratch.tags()])
    return Source(text, width, scratch.bytes, translator.constants, len(pointers), overwrites)
