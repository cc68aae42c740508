"""A lone run leaves the vector units idle. They can work out its random numbers for many turns of a loop at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rljax.compiler.builder import INDEX
from rljax.compiler.program import Op, Region, Var, needed_for
from rljax.compiler.tensors import Tensor

if TYPE_CHECKING:
    from rljax.compiler.translation import Scope, Translator

_TURNS, _COSTLY = 64, 50  # turns at a time; operations that make a number worth storing


class Split(NamedTuple):
    """A loop's body in two parts: the costly numbers that follow from its counter alone, and the rest."""

    counter: Var
    ahead: Region
    rest: Region


def split(test: Region, body: Region) -> Split | None:
    maker = {result: op for op in body.ops for result in op.results}
    pairs = list(zip(body.arguments, body.results, strict=True))
    counter = next((old for old, new in pairs if _adds_one(maker.get(new), old)), None)
    is_short = any(var.always is not None and 1 < var.always < _TURNS for var in test.needs)
    if counter is None or is_short:
        return None
    unknown, work = {old for old, new in pairs if new is not old} - {counter}, {counter: set[Op]()}
    for op in body.ops:
        if op.regions or op.uses & unknown or any(var.large for var in (*op.uses, *op.results)):
            unknown.update(op.results)
        elif sources := op.uses & work.keys():
            work |= dict.fromkeys(op.results, {op}.union(*(work[var] for var in sources)))
    wanted = set(body.results).union(*(op.uses for op in body.ops if op.results[0] in unknown))
    found = [var for var in work if var in wanted and not var.shape and len(work[var]) >= _COSTLY]
    rest = needed_for([op for op in body.ops if op.results[0] not in found], body.results)
    ahead = Region(body.arguments, needed_for(body.ops, found), found)
    return Split(counter, ahead, Region([*body.arguments, *found], rest, body.results)) if found else None


def _adds_one(op: Op | None, var: Var) -> bool:
    counts = var.dtype.kind in "iu" and var.dtype.itemsize >= 4 and not var.shape
    return counts and op is not None and op.name == "add" and op.operands[0] is var and op.operands[1].always == 1


def prepared(translator: "Translator", parts: Split, first: Tensor) -> Callable[["Scope"], list[Tensor]]:
    """Call it before the loop, with the counter's `first` value. It gives what takes the place of the body."""
    code, stores = translator.code, [translator.allocate((_TURNS,), var.dtype) for var in parts.ahead.results]
    stored_from = code.variable(first.at(()) - _TURNS)

    def body(given: "Scope") -> list[Tensor]:
        now = given[parts.counter].at(())
        with code.when((now - stored_from.get()).equals(_TURNS)):
            stored_from.set(now)
            with code.count(_TURNS) as turn:
                later = translator.small((), [now + turn.cast("zext", now.dtype)], now.dtype)
                for store, value in zip(
                    stores, translator.region(parts.ahead, given | {parts.counter: later}), strict=True
                ):
                    store.write((turn,), (1,), [value.at(())])
        place = (now - stored_from.get()).cast("trunc", INDEX)
        for var, store in zip(parts.ahead.results, stores, strict=True):
            given[var] = translator.small((), [store.at((place,))], var.dtype)
        return translator.region(parts.rest, given)

    return body
