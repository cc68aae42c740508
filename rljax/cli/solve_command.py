"""`rljax solve`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rljax.base.errors import UsageError, printable, unknown
from rljax.cli import arguments

_WIDEST_PRINTED, _MOST_LISTED = 40, 50


def solve(
    env: Annotated[str, Option(help=arguments.ENV_HELP)],
    set_: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="discount, or an env. setting.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print start_value, values and policy as JSON.")] = False,
    plot: Annotated[Path | None, Option(help="Draw the grid's values and policy in this picture file.")] = None,
    gif: Annotated[Path | None, Option(help="Animate an optimal episode in this GIF file.")] = None,
    legend: arguments.Legend = None,
    start: arguments.Start = None,
    goal: arguments.Goal = None,
) -> None:
    """Find the optimal values and actions of a finite world. A folder gives one answer for each file."""
    settings = arguments.assignments(set_)
    if several := [name for name, values in settings.items() if len(values) > 1]:
        raise UsageError(f"solve takes one value of {several[0]}; use `rljax sweep` for several")
    arguments.use_compilation_cache()

    import jax

    import rljax
    from rljax.base.progress import Phase
    from rljax.settings import configure, declared

    jax.config.update("jax_platforms", "cpu")  # the host solves, so leave any accelerator to others
    worlds = arguments.environments([env], settings, legend, start, goal)
    discount = settings.pop("discount", [0.99])[0]
    known = ["discount", *(f"env.{name}" for name in declared(worlds[0]))]
    if strange := [name for name in settings if name not in known]:
        raise unknown("setting", strange[0], known)
    if len(worlds) > 1 and (plot or gif):
        raise UsageError("--plot and --gif draw one map; name a file, not a folder")
    for world in worlds:
        world = configure(world, {name.removeprefix("env."): values[0] for name, values in settings.items()}, "env.")
        with Phase("solving") as phase:
            solution = rljax.planning.solve(world, discount, progress=phase.advance)
        if plot:
            rljax.plots.grid(world, solution.v, solution.policy, plot)
        if gif:
            rljax.plots.episode_gif(world, _sampler(solution.policy), gif)
        print(_as_json(world, solution) if as_json else _as_text(world, solution, discount))


def _sampler(policy: Any) -> Any:
    import numpy as np

    generator = np.random.default_rng(0)
    return lambda state: generator.choice(len(policy[state]), p=policy[state])


def _as_json(world: Any, solution: Any) -> str:
    from rljax.envs.grids.world import FLOOR, START, WALL, Gridworld

    values: list[Any] = [_number(value) for value in solution.v.tolist()]
    policy: list[Any] = _best_actions(world, solution.policy)
    if isinstance(world, Gridworld):
        for state, kind in enumerate(world.layout.ravel().tolist()):
            if kind not in (FLOOR, START):
                values[state], policy[state] = (None, None) if kind == WALL else (0.0, [])
        firsts = range(0, len(values), world.layout.shape[1])
        values, policy = ([flat[first : first + firsts.step] for first in firsts] for flat in (values, policy))
    # JSON has no infinity, but readers take a number that overflows for one.
    numbers = json.dumps({"start_value": _number(solution.start_value), "values": values}).replace("Infinity", "1e999")
    names = {key: given for key, given in zip(("states", "actions"), _names(world), strict=True) if given}
    rest = json.dumps({"policy": policy, **names}, default=str)
    return f'{{"env": {json.dumps(world.name)}, {numbers[1:-1]}, {rest[1:]}'


def _names(world: Any) -> tuple[Any, Any]:
    """Those of the states and those of the actions, or None."""
    from rljax.envs import FiniteEnv

    return (world.tables.state_names, world.tables.action_names) if isinstance(world, FiniteEnv) else (None, None)


def _best_actions(world: Any, policy: Any) -> list[list[Any]]:
    """Where there are names, an end lists none, since its user gave it none."""
    states, actions = _names(world)
    names = actions or range(policy.shape[1])
    best = [[name for name, share in zip(names, row, strict=True) if share] for row in policy.tolist()]
    if states or actions:
        return [[] if is_end else row for row, is_end in zip(best, _ends(world.tables), strict=False)]
    return best


def _ends(mdp: Any) -> Any:
    """Flags of the states in which every action stays put, pays nothing and ends."""
    import numpy as np

    stays = mdp.next_state == np.arange(mdp.num_states)[:, None, None]
    return ((stays & mdp.terminated & (mdp.reward == 0)) | (mdp.probability == 0)).all(axis=(1, 2))


def _number(value: float) -> float:
    return float(f"{value:.10g}") + 0.0


def _as_text(world: Any, solution: Any, discount: float) -> str:
    from rljax.envs.grids.world import Gridworld
    from rljax.results.grid_text import grid_text

    heading = f"{printable(world.name)}: the start is worth {solution.start_value:.6g} at discount {discount:.15g}"
    if isinstance(world, Gridworld):
        small = world.layout.shape[1] <= _WIDEST_PRINTED and world.layout.size <= _WIDEST_PRINTED**2
        body = grid_text(world, solution.v, solution.policy) if small else "Too large to print; use --plot or --json."
        return f"{heading}\n\n{body}"
    states = [printable(name) for name in (_names(world)[0] or range(len(solution.v)))[:_MOST_LISTED]]
    width = max(map(len, ["state", *states]))
    rows = zip(states, solution.v, _best_actions(world, solution.policy[:_MOST_LISTED]), strict=False)
    lines = [f"{state:>{width}} {v:12.6g}  {', '.join(map(printable, best)) or '(end)'}" for state, v, best in rows]
    more = [f"... and {len(solution.v) - _MOST_LISTED:,} more; use --json"] if len(solution.v) > _MOST_LISTED else []
    return "\n".join([heading, "", f"{'state':>{width}}        value  best actions", *lines, *more])
