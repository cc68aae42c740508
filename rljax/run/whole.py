"""`rljax.train`: one whole run, as a pure function."""

from typing import Any

import jax
import jax.numpy as jnp

from rljax.base.errors import UsageError
from rljax.compiler.derivatives import forward_only
from rljax.compiler.fused import fused
from rljax.protocol import Agent, Env
from rljax.run import checks, loop
from rljax.run.budget import Budget, EpisodeBudget, make_budget
from rljax.run.checks import Highest
from rljax.run.curves import Metrics
from rljax.settings import configure


def train(
    key: jax.Array,
    env: Env,
    agent: Agent,
    steps: int | None = None,
    *,
    episodes: int | None = None,
    points: int | None = None,
) -> tuple[Any, Metrics]:
    """Train one agent for a number of `steps` or of `episodes`; `jit` and `vmap` it over `key`, `env` and `agent`.

    Returns the agent's state, and metrics with curves of at most `points` windows.
    """
    env, agent = configure(env, {}, "env."), configure(agent, {})
    check_pair(env, agent)
    budget = make_budget(env, agent, steps, episodes, points)
    state, metrics, highest = _train(key, env.replace(name=""), agent, budget)
    if not isinstance(metrics.episodes, jax.core.Tracer):
        if highest.is_wrong(env.spec):
            raise Highest(*jax.device_get(highest)).error(env.spec, env.name or checks.title(env), checks.title(agent))
        if isinstance(budget, EpisodeBudget) and metrics.episodes < budget.episodes:
            raise UsageError(budget.why_unmet(int(metrics.episodes)))
    return state, metrics


def check_pair(env: Env, agent: Agent) -> None:
    """Refuse an agent that cannot learn in `env`."""
    if agent.tabular and env.spec.num_states is None:
        names = agent.name or type(agent).__name__, env.name or type(env).__name__
        raise UsageError("{} is tabular and {} has no numbered states; use dqn, or a finite environment".format(*names))
    agent.check(env.spec)


def _whole_run(key: jax.Array, env: Env, agent: Agent, budget: Budget) -> tuple[Any, Metrics, Highest]:
    def to_the_end(run: loop.Run) -> loop.Run:
        return loop.advance(env, agent, budget, run, jnp.int32(0), jnp.iinfo(jnp.int32).max).run

    def measured(run: loop.Run) -> Metrics:
        # Traced code cannot raise, so a run that went out of range gives no returns or rewards to be believed.
        spoiled = run.highest.is_wrong(env.spec)
        return jax.tree.map(
            lambda x: jnp.where(spoiled, jnp.nan, x) if x.dtype.kind == "f" else x, run.totals.metrics()
        )

    def compiled(function: Any, in_step: bool) -> Any:
        return function if agent.has_network else fused(function, in_step)

    run = compiled(to_the_end, True)(compiled(loop.start, False)(key, env, agent, budget))
    return run.outcome, compiled(measured, False)(run), run.highest


_train = jax.jit(forward_only(_whole_run, "train"))
