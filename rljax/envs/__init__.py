"""The worlds. Each is a frozen dataclass of its settings and its layout."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rljax.base.errors import UsageError, optional_package, unknown
from rljax.envs import classic, exploration
from rljax.envs.adapters.gymnasium_tables import from_gymnasium
from rljax.envs.adapters.gymnax_adapter import from_gymnax
from rljax.envs.adapters.jumanji_adapter import from_jumanji
from rljax.envs.adapters.navix_adapter import from_navix
from rljax.envs.blackjack import blackjack as _blackjack
from rljax.envs.control.acrobot import Acrobot
from rljax.envs.control.cartpole import CartPole
from rljax.envs.control.mountain_car import MountainCar
from rljax.envs.control.pendulum import Pendulum
from rljax.envs.exploration import random_bandits
from rljax.envs.files import load_map, load_maps
from rljax.envs.finite.world import FiniteEnv
from rljax.envs.grids.maps import gridworld
from rljax.envs.grids.mazes import random_maze, random_mazes
from rljax.envs.grids.world import Gridworld
from rljax.protocol import Env
from rljax.settings import configure

__all__ = [
    "BUILT_IN",
    "LIBRARIES",
    "Acrobot",
    "CartPole",
    "FiniteEnv",
    "Gridworld",
    "MountainCar",
    "Pendulum",
    "from_gymnasium",
    "from_gymnax",
    "from_jumanji",
    "from_mdp",
    "from_navix",
    "gridworld",
    "load_map",
    "load_maps",
    "make",
    "random_bandits",
    "random_maze",
    "random_mazes",
    "to_gymnasium",
]

from_mdp = FiniteEnv.from_mdp


def _one_random_maze(size: int = 11, seed: int = 0, loops: float = 0.1) -> Gridworld:
    """A solvable maze, drawn from a seed."""
    return random_mazes(1, size, seed, loops)[0]


BUILT_IN: dict[str, Callable[..., Env]] = {
    "lecture-grid": classic.lecture_grid,
    "maze": classic.maze,
    "cliff-walking": classic.cliff_walking,
    "windy": classic.windy,
    "frozen-lake": classic.frozen_lake,
    "frozen-lake-8x8": classic.frozen_lake_8x8,
    "four-rooms": classic.four_rooms,
    "dyna-maze": classic.dyna_maze,
    "random-walk": classic.random_walk,
    "maximization-bias": classic.maximization_bias,
    "random-maze": _one_random_maze,
    "bandit": exploration.bandit,
    "river-swim": exploration.river_swim,
    "deep-sea": exploration.deep_sea,
    "blackjack": _blackjack,
    "cartpole": CartPole,
    "acrobot": Acrobot,
    "mountain-car": MountainCar,
    "pendulum": Pendulum,
}
LIBRARIES: dict[str, Callable[..., Env]] = {
    "gymnasium": from_gymnasium,
    "gymnax": from_gymnax,
    "navix": from_navix,
    "jumanji": from_jumanji,
}
"""Their worlds are named LIBRARY:ID."""


def make(name: str | os.PathLike[str], **settings: Any) -> Env:
    """A built-in environment, the file of a map or table, or "LIBRARY:ID", with its settings checked."""
    name = os.fspath(name)
    source, _, identifier = name.partition(":")
    if name in BUILT_IN:
        options = {key: settings.pop(key) for key in layout_options(name) if key in settings}
        return configure(BUILT_IN[name](**options).replace(name=name), settings, "env.")
    if source in LIBRARIES and identifier:
        return LIBRARIES[source](identifier, **settings)
    if os.path.exists(name):
        return load_map(name, **settings)
    if Path(name).suffix or os.sep in name:
        raise UsageError(f"there is no map file or table {name!r}; check the path")
    raise unknown("environment", name, BUILT_IN)


def layout_options(name: str) -> dict[str, Any]:
    """What `make` takes for a built-in environment beside its settings, with the defaults."""
    maker = BUILT_IN.get(name)
    parameters = inspect.signature(maker).parameters if inspect.isfunction(maker) else {}
    return {key: parameter.default for key, parameter in parameters.items()}


def to_gymnasium(env: Env) -> Any:
    """`env` as a Gymnasium environment."""
    optional_package("gymnasium")
    from rljax.envs.adapters.gymnasium_view import GymnasiumView

    return GymnasiumView(env)
