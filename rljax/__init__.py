"""Reinforcement learning as pure JAX functions, and an engine that sweeps them over thousands of runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rljax import (  # noqa: F401
        agents,
        dqn,
        envs,
        mdp,
        models,
        monte_carlo,
        n_step,
        networks,
        planning,
        plots,
        policies,
        policy_gradient,
        recorded,
        replay,
        returns,
        schedules,
        search,
        stats,
        td,
        traces,
    )
    from rljax.engine.sweeps import sweep as sweep
    from rljax.errors import UsageError as UsageError
    from rljax.loop import train as train
    from rljax.mdp import MDP as MDP
    from rljax.protocol import Agent as Agent
    from rljax.protocol import Env as Env
    from rljax.protocol import Spec as Spec
    from rljax.protocol import Weighted as Weighted
    from rljax.results.result import Result as Result
    from rljax.results.result import load as load
    from rljax.settings import setting as setting
    from rljax.transition import Transition as Transition

_MODULES = (  # noqa: SIM905
    "agents dqn envs mdp models monte_carlo n_step networks planning plots policies policy_gradient recorded replay "
    "returns schedules search stats td traces"
).split()
_HOMES = {
    "Agent": "protocol",
    "Env": "protocol",
    "MDP": "mdp",
    "Result": "results.result",
    "Spec": "protocol",
    "Transition": "transition",
    "UsageError": "errors",
    "Weighted": "protocol",
    "load": "results.result",
    "setting": "settings",
    "sweep": "engine.sweeps",
    "train": "loop",
}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    # Names load on first use, so that `rljax --help` does not wait for JAX.
    if name in _MODULES:
        return import_module(f"rljax.{name}")
    if name in _HOMES:
        return getattr(import_module(f"rljax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'rljax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
