"""Whether two specifications describe the same sweep, though other releases and other processes made them."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

Json = Mapping[str, Any]
_SIDES = {"agents": "agent", "envs": "world"}
_NO_CODE: Json = {"agents": [], "envs": [], "patches": {}}
_RESTORE = "change it back, or use another folder"


def difference(stored: Json, given: Json) -> str | None:
    """What first differs, with the mend."""
    return None if _equal(stored, given) else next(_differences(stored, given), None)


def is_taken_on_trust(stored: Json, given: Json) -> bool:
    """Whether there is code of the user's that cannot be compared, since formats 1 and 2 did not record it."""
    return "code" not in stored and any(entry["own"] for side in _SIDES for entry in given.get("code", _NO_CODE)[side])


def as_trained(outline: Json, specification: Json) -> dict[str, Any]:
    """A specification that was made late, without the traces of any code that may have changed since training."""
    then, now = outline["code"], specification["code"]
    pairs = [pair for side in _SIDES for pair in zip(then[side], now[side], strict=False)]
    unchanged = then["patches"] == now["patches"] and [len(then[s]) for s in _SIDES] == [len(now[s]) for s in _SIDES]
    unchanged &= all(old["source"] == new["source"] and not old["unseen"] for old, new in pairs)
    return {**specification, **outline, "code": now if unchanged else then}


def differing_option(stored: Json, given: Json, apart_from: Collection[str] = ()) -> str | None:
    """The first difference but for the agents and the worlds. An option that one lacks is off there."""
    for name in {**given, **stored}:
        old, new = (
            each.get(name, False if isinstance(stored.get(name, given.get(name)), bool) else None)
            for each in (stored, given)
        )
        if name not in (*_SIDES, "code", *apart_from) and not _equal(old, new):
            return _changed(name, old, new)
    return None


def _differences(stored: Json, given: Json) -> Iterator[str]:
    if ("race" in stored) != ("race" in given):
        yield f"it is {'a race' if 'race' in stored else 'no race'}; use another folder"
    if found := differing_option(stored, given):
        yield f"{found}; use another folder"
    for side, noun in _SIDES.items():
        codes = [each.get("code", _NO_CODE) for each in (stored, given)]
        entries = [{variant: entry for entry in code[side] for variant in entry["variants"]} for code in codes]
        for variant, (old, new) in enumerate(zip(stored[side], given[side], strict=True)):
            was, now = (each.get(variant, {}) for each in entries)
            recorded = "code" in stored and "code" in given
            faults = _of_code(was, now, codes[0].get("tools") == codes[1].get("tools")) if recorded else ()
            for fault in (*faults, *_of_settings(old, new)):
                yield f"in the {noun} {new['name']}, {fault}"
    old, new = (each.get("code", _NO_CODE)["patches"] for each in (stored, given))
    for name in _differing(old, new):
        yield f"the code that stands in for {name} differs; {_RESTORE}"


def _of_settings(old: Json, new: Json) -> Iterator[str]:
    """A setting that only one side has is the same there at its default. A world's spec follows from the rest."""
    if old == new:
        return
    changed = {*old.get("changed", ()), *new.get("changed", ())}
    for part in ("settings", "fields", "custom", "spec"):
        was, now = old.get(part, {}), new.get(part, {})
        if part == "spec" and was.get("obs") is None:  # a world may have come to state its bounds
            was = {name: value for name, value in was.items() if name != "obs"}
        for name in _differing(was, now):
            if part == "custom" or name in changed or (name in was and name in now):
                yield f"{_changed(name, was.get(name), now.get(name))}; {_RESTORE}"
    for part, meaning in (("name", "name"), ("map", "map"), ("digest", "table of moves and rewards")):
        if old.get(part) != new.get(part):
            yield f"the {meaning} differs; {_RESTORE}"


def _of_code(old: Json, new: Json, same_tools: bool) -> Iterator[str]:
    """Equal traces prove sameness. Unequal ones disprove it only if the same tools made them; else the source rules."""
    traced = "traced" in old and "traced" in new
    methods = _differing(old["traced"], new["traced"]) if traced else []
    if traced and not methods:
        return
    if parts := _differing(old.get("source", {}), new.get("source", {})):
        yield f"the code or a value behind {', '.join(parts[:4])} differs; {_RESTORE}"
    elif traced and same_tools:
        yield f"{methods[0]} computes something else; {_RESTORE}"
    elif unseen := new.get("unseen"):
        yield (
            f"the code uses {unseen[0]}, which can be checked only with the versions and the kind of device that "
            "stored it; use those, or another folder"
        )


def _differing(old: Json, new: Json) -> list[str]:
    if old == new:
        return []
    return [name for name in {**new, **old} if name not in old or name not in new or not _equal(old[name], new[name])]


def _changed(name: str, old: Any, new: Any) -> str:
    was, now = json.dumps(old), json.dumps(new)
    return f"{name} was {was} and is now {now}" if len(was + now) <= 60 else f"the values of {name} differ"


def _equal(old: Any, new: Any) -> bool:
    return old == new or json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)  # NaN is not itself
