"""Loops and branches. Where runs disagree, those that sit out are masked, and keep their values."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from rljax.compiler import ahead
from rljax.compiler.builder import Value, Variable
from rljax.compiler.program import Op, Region, Var
from rljax.compiler.tensors import Buffer, Tensor

if TYPE_CHECKING:
    from rljax.compiler.translation import Scope, Translator


def while_(translator: "Translator", op: Op, *operands: Tensor) -> list[Tensor]:
    code, (test, body) = translator.code, op.regions
    changing = [k for k, (old, new) in enumerate(zip(body.arguments, body.results, strict=True)) if new is not old]
    tables = [k for k in changing if op.results[k].large]
    with translator.holding([operand for k, operand in enumerate(operands) if k not in changing]):
        buffers = dict(zip(tables, translator.all_owned([operands[k] for k in tables]), strict=True))
        variables = {
            k: [code.variable(value, op.results[k].varying) for value in operands[k].elements()]
            for k in changing
            if k not in buffers
        }

        def state() -> list[Tensor]:
            now = {k: _read(translator, op.results[k], row) for k, row in variables.items()} | buffers
            return [now.get(k, operand) for k, operand in enumerate(operands)]

        take_turn: Callable[[Scope], list[Tensor]] = functools.partial(translator.region, body)
        if translator.works_ahead and (parts := ahead.split(test, body)):
            take_turn = ahead.prepared(translator, parts, operands[body.arguments.index(parts.counter)])
        with code.loop() as go_on_if:
            before = state()
            with translator.holding(before):
                flag = translator.region(test, dict(zip(test.arguments, before, strict=True)))[0].at(())
            flag = code.local(flag) if test.results[0].varying else code.uniform(flag)
            mask = code.active(flag) if flag.varying else code.mask
            go_on_if(code.in_any_lane(code.active(flag)) if flag.varying else flag)
            with code.masked(mask):
                after = take_turn(dict(zip(body.arguments, before, strict=True)))
                translator.move(list(buffers.values()), [after[k] for k in tables])
                for k, row in variables.items():
                    for variable, new, old in zip(row, after[k].elements(), before[k].elements(), strict=True):
                        variable.set(code.select(flag, new, old) if flag.varying else new)
        return state()


def case(translator: "Translator", op: Op, number: Value, dying: "Scope") -> list[Tensor]:
    """Each run takes one branch, so every branch may change in place what is not needed after it."""
    code, last = translator.code, len(op.regions) - 1
    if number.constant is not None:
        return translator.region(op.regions[number.constant if 0 <= number.constant < last else last], dict(dying))
    number = code.local(number) if op.operands[0].varying else code.uniform(number)
    tables = [k for k, var in enumerate(op.results) if var.large]
    variables = {
        k: [code.variable(zero, var.varying) for zero in [code.constant(0, var.dtype)] * var.size]
        for k, var in enumerate(op.results)
        if not var.large
    }
    buffers: list[Buffer] = []

    def take(branch: Region) -> list[Tensor]:
        results = translator.region(branch, dict(dying))
        if buffers:
            translator.move(buffers, [results[k] for k in tables])
        else:
            buffers.extend(translator.all_owned([results[k] for k in tables]))
        return results

    for place, branch in enumerate(op.regions):
        flag = number.equals(place) if place < last else number.view("uint32") >= last
        mask = code.active(flag) if flag.varying else code.mask
        # Plain arithmetic is cheaper than asking whether any run needs it.
        skippable = not flag.varying or branch.ops
        with (
            code.when(code.in_any_lane(code.active(flag)) if flag.varying else flag)
            if skippable
            else contextlib.nullcontext(),
            code.masked(mask),
        ):
            if flag.varying and branch.works_on_tables:
                # Such a branch is for the odd run, as at the end of an episode: only those pay for it.
                parts = {k: translator.allocate(op.results[k].shape, op.results[k].dtype) for k in variables}
                with code.each_lane():
                    results = take(branch)
                    for k, part in parts.items():
                        translator.fill(part, results[k])
                values = {k: part.elements() for k, part in parts.items()}
            else:
                results = take(branch)
                values = {k: results[k].elements() for k in variables}
            for k, row in variables.items():
                for variable, value in zip(row, values[k], strict=True):
                    variable.set(code.select(flag, value, variable.get()) if flag.varying and place else value)
    found = {k: _read(translator, op.results[k], row) for k, row in variables.items()} | dict(
        zip(tables, buffers, strict=True)
    )
    return [found[k] for k in range(len(op.results))]


def any_lane(translator: "Translator", op: Op, flags: Tensor) -> list[Tensor]:
    code = translator.code
    flag = code.local(flags.at(()))
    return [translator.small((), [code.in_any_lane(code.active(flag)) if flag.varying else flag], flag.dtype)]


def _read(translator: "Translator", var: Var, variables: list[Variable]) -> Tensor:
    return translator.small(var.shape, [variable.get() for variable in variables], var.dtype)


OPERATIONS: dict[str, Callable[..., list[Tensor]]] = {"while": while_, "any_lane": any_lane}
