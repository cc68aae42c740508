"""Reinforcement learning as pure JAX functions, and an engine that sweeps them over thousands of runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rljax import (  # noqa: F401
        agents,
        aggregates,
        batching,
        counts,
        distributional,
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
        settings,
        spaces,
        stats,
        tables,
        td,
        tiles,
        traces,
    )
    from rljax.base.errors import UsageError as UsageError
    from rljax.base.transition import Transition as Transition
    from rljax.compiler.fused import fused_vmap as fused_vmap
    from rljax.engine.joining import join as join
    from rljax.engine.loading import load as load
    from rljax.engine.microbenchmark import throughput as throughput
    from rljax.engine.result import Result as Result
    from rljax.engine.sweeps import sweep as sweep
    from rljax.engine.tuning.outcome import Tuning as Tuning
    from rljax.engine.tuning.tune import tune as tune
    from rljax.mdp import MDP as MDP
    from rljax.protocol import Agent as Agent
    from rljax.protocol import Env as Env
    from rljax.protocol import Spec as Spec
    from rljax.protocol import Weighted as Weighted
    from rljax.run.whole import train as train
    from rljax.settings import setting as setting
    from rljax.spaces import Box as Box

_MODULES = (  # noqa: SIM905
    "agents aggregates batching counts distributional dqn envs mdp models monte_carlo n_step networks planning plots "
    "policies policy_gradient recorded replay returns schedules search settings spaces stats tables td tiles traces"
).split()
_HOMES = {
    "Agent": "protocol",
    "Box": "spaces",
    "Env": "protocol",
    "MDP": "mdp",
    "Result": "engine.result",
    "Spec": "protocol",
    "Transition": "base.transition",
    "Tuning": "engine.tuning.outcome",
    "UsageError": "base.errors",
    "Weighted": "protocol",
    "fused_vmap": "compiler.fused",
    "join": "engine.joining",
    "load": "engine.loading",
    "setting": "settings",
    "sweep": "engine.sweeps",
    "throughput": "engine.microbenchmark",
    "train": "run.whole",
    "tune": "engine.tuning.tune",
}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    # Names load on first use, so that `rljax --help` does not wait for JAX.
    if name in _MODULES:
        return import_module(f"rljax.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("rljax-engine")
    if name in _HOMES:
        return getattr(import_module(f"rljax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'rljax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
