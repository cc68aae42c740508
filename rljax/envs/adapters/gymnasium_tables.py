"""Gymnasium environments that have a transition table, compiled into finite MDPs."""

from typing import Any

from rljax.base.errors import UsageError, optional_package
from rljax.envs.adapters.gymnasium_checks import disagreement
from rljax.envs.finite.world import FiniteEnv
from rljax.mdp import MDP

_PASSIVE_WRAPPERS = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"}


def from_gymnasium(env: Any, **settings: Any) -> FiniteEnv:
    """From a Gymnasium environment or its ID, with its start distribution, action order and time limit."""
    gymnasium = optional_package("gymnasium")
    if isinstance(env, str):
        try:
            env = gymnasium.make(env)
        except gymnasium.error.DependencyNotInstalled:  # Box2D or MuJoCo: those with tables need nothing
            raise _no_table(f"gymnasium:{env}") from None
        except (gymnasium.error.Error, ImportError) as error:
            raise UsageError(
                f"Gymnasium cannot make {env!r} (and only one with a transition table could be used): "
                + " ".join(str(error).split())
            ) from None
    core = env.unwrapped
    name, limits = f"gymnasium:{env.spec.id if env.spec else type(core).__name__}", []
    if not hasattr(core, "P") or not hasattr(core, "initial_state_distrib"):
        raise _no_table(name)
    if getattr(core, "fickle_passenger", False):
        raise UsageError(f"{name}'s table leaves out its fickle passenger; make it with fickle_passenger=False")
    while env is not core:
        if type(env).__name__ not in _PASSIVE_WRAPPERS:
            raise UsageError(
                f"{name}'s table leaves out what its {type(env).__name__} wrapper does; remove the wrapper"
            )
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    mdp = MDP.from_outcomes(core.P, core.initial_state_distrib)
    try:
        fault = disagreement(core, mdp)
    except Exception as error:  # whatever the user's own code raises
        raise UsageError(
            f"{name} cannot be played to check it against its table ({error!r}); mend its step or reset, or use "
            "envs.from_mdp(MDP.from_outcomes(env.P, env.initial_state_distrib))"
        ) from error
    if fault:
        raise UsageError(f"{name} does not follow its table: {fault}; make the change in P or initial_state_distrib")
    return FiniteEnv.from_mdp(mdp, name=name, **{"time_limit": min(limits, default=None), **settings})


def _no_table(name: str) -> UsageError:
    return UsageError(
        f"{name} has no transition table (P and initial_state_distrib), and its Python step cannot be compiled; "
        "use a built-in or gymnax:ID version of it"
    )
