"""`rljax.train`: one whole run, as a pure function."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from rljax.base.errors import UsageError
from rljax.compiler.derivatives import forward_only
from rljax.compiler.fused import fused
from rljax.protocol import Agent, Env, is_built_in
from rljax.run import checks, loop
from rljax.run.budget import Budget, EpisodeBudget, make_budget
from rljax.run.checks import Highest
from rljax.run.curves import Metrics
from rljax.run.rollout import EVAL_EPISODES, greedy_return
from rljax.settings import checked, configure, count


def train(
    key: jax.Array,
    env: Env,
    agent: Agent,
    steps: int | None = None,
    *,
    episodes: int | None = None,
    points: int | None = None,
    eval_curve: bool = False,
    eval_episodes: int = EVAL_EPISODES,
) -> tuple[Any, Metrics]:
    """Train one agent for a number of `steps` or of `episodes`; `jit` and `vmap` it over `key`, `env` and `agent`.

    Returns the agent's state, and metrics with curves of at most `points` windows. With `eval_curve`,
    "greedy_return" is among them: the mean of `eval_episodes` episodes of the final policy at the end of each window.

    >>> env, agent = rljax.envs.make("windy"), rljax.agents.Sarsa()
    >>> keys = jax.random.split(jax.random.key(0), 8)
    >>> state, metrics = jax.vmap(lambda key: rljax.train(key, env, agent, steps=1000))(keys)
    >>> state.q.shape, metrics.curves["return"].shape
    ((8, 70, 4), (8, 100))
    """
    env, agent = configure(env, {}, "env."), configure(agent, {})
    check_pair(env, agent)
    budget = make_budget(env, agent, steps, episodes, points)
    evaluations = checked("eval_episodes", eval_episodes, count(1, 100_000)) if eval_curve else 0
    state, metrics, highest = _train(key, env.replace(name=""), agent, budget, evaluations)
    if not isinstance(metrics.episodes, jax.core.Tracer):
        if highest.is_wrong(env.spec):
            raise Highest(*jax.device_get(highest)).error(env.spec, env.name or checks.title(env), checks.title(agent))
        if isinstance(budget, EpisodeBudget) and metrics.episodes < budget.episodes:
            raise UsageError(budget.why_unmet(int(metrics.episodes)))
    return state, metrics


def check_pair(env: Env, agent: Agent) -> None:
    """Refuse an agent that cannot learn in `env`."""
    spec, learner, world = checks.spec_of(env), agent.name or checks.title(agent), env.name or checks.title(env)
    if spec.action and not agent.continuous:
        own = "" if is_built_in(agent) else f", or set continuous = True on {checks.title(agent)} if it can take them"
        raise UsageError(f"{learner} needs discrete actions, and those of {world} are continuous; use ppo{own}")
    if agent.tabular and spec.num_states is None:
        raise UsageError(f"{learner} is tabular and {world} has no numbered states; use dqn, or a finite environment")
    agent.check(spec)


def _whole_run(
    key: jax.Array, env: Env, agent: Agent, budget: Budget, evaluations: int
) -> tuple[Any, Metrics, Highest]:
    def probe(state: Any) -> dict[str, jax.Array]:
        return {"greedy_return": greedy_return(key, env, agent, state, evaluations)} if evaluations else {}

    def to_the_end(run: loop.Run) -> loop.Run:
        return loop.advance(env, agent, budget, run, jnp.int32(0), jnp.iinfo(jnp.int32).max, probe).run

    def measured(run: loop.Run) -> Metrics:
        # Traced code cannot raise, so a run that went out of range gives no returns or rewards to be believed.
        metrics = run.totals.metrics()
        metrics = metrics._replace(curves=metrics.curves | run.probes)
        spoiled = run.highest.is_wrong(env.spec)
        return jax.tree.map(lambda x: jnp.where(spoiled, jnp.nan, x) if x.dtype.kind == "f" else x, metrics)

    def compiled(function: Any, in_step: bool) -> Any:
        return function if agent.has_network else fused(function, in_step)

    run = compiled(to_the_end, True)(compiled(loop.start, False)(key, env, agent, budget, probe))
    return run.outcome, compiled(measured, False)(run), run.highest


@functools.partial(jax.jit, static_argnums=4)
def _train(key: jax.Array, env: Env, agent: Agent, budget: Budget, evaluations: int) -> tuple[Any, Metrics, Highest]:
    return forward_only(functools.partial(_whole_run, evaluations=evaluations), "train")(key, env, agent, budget)
