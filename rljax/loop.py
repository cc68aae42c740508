"""The training loop of one run: episodes, resets, time limits and learning curves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rljax import keys, tiles
from rljax.batching import computed_once, in_any_run, on_one_cpu, repeat, rounded, select
from rljax.budget import Budget, EpisodeBudget, StepBudget, make_budget
from rljax.curves import FIRST_SUMS, LAST_SUMS, Metrics, Totals, reported_sums
from rljax.episodes import Episode
from rljax.errors import UsageError
from rljax.protocol import Agent, Env
from rljax.settings import configure
from rljax.transition import Transition
from rljax.trees import strongly_typed

SEGMENT = 1024
"""The most ticks between two chances to pause. Sums over so few are accurate in float32."""
_ACT, _STEP, _RESET, _UPDATE, _FIRST_RESET = range(5)
_PURPOSES = 8
_WIDEST_TILE = 512  # past this, a user's `jit` lets XLA split each small kernel over threads
Sums = dict[str, Any]
Probe = Callable[[Any], Any]
"""Measures an agent's state at the end of each window of the curves."""


class Run(NamedTuple):
    """All that a run needs to carry on, but the tick, which is kept apart so that `vmap` leaves it unbatched."""

    stream: keys.Stream
    agent: Any
    episode: Episode
    totals: Totals
    probes: Any
    episodes: Any = None
    """Under an episode budget, how many have ended."""
    final_agent: Any = None
    """Under an episode budget, the agent as it was when the last one ended."""

    @property
    def outcome(self) -> Any:
        """The agent's state at the end of the budget."""
        return self.agent if self.episodes is None else self.final_agent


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
    state, metrics = _train(key, env.replace(name=""), agent, budget)
    countable = not isinstance(metrics.episodes, jax.core.Tracer)
    if isinstance(budget, EpisodeBudget) and countable and metrics.episodes < budget.episodes:
        raise UsageError(budget.why_unmet(int(metrics.episodes)))
    return state, metrics


@jax.jit
def _train(key: jax.Array, env: Env, agent: Agent, budget: Budget) -> tuple[Any, Metrics]:
    if not (agent.tabular and on_one_cpu()) or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return _whole_run(key, env, agent, budget)
    state = jax.eval_shape(lambda: agent.init(key, env.spec))

    def width(runs: int) -> int:
        return min(tiles.best_width(runs, state, agent.reads_in_turn), _WIDEST_TILE)

    return tiles.tiled(_whole_run, width)(key, env, agent, budget)


@jax.jit
def _whole_run(key: jax.Array, env: Env, agent: Agent, budget: Budget) -> tuple[Any, Metrics]:
    run, _, _ = advance(env, agent, budget, start(key, env, agent, budget), jnp.int32(0), jnp.iinfo(jnp.int32).max)
    return run.outcome, run.totals.metrics()


def check_pair(env: Env, agent: Agent) -> None:
    """Refuse an agent that cannot learn in `env`."""
    if agent.tabular and env.spec.num_states is None:
        names = agent.name or type(agent).__name__, env.name or type(env).__name__
        raise UsageError("{} is tabular and {} has no numbered states; use dqn, or a finite environment".format(*names))
    agent.check(env.spec)


def start(key: jax.Array, env: Env, agent: Agent, budget: Budget, probe: Probe = lambda state: {}) -> Run:
    """A run before its first tick."""
    key = keys.apart(key, env.noise_id)
    stream = keys.stream(key)
    state = strongly_typed(agent.init(jax.random.fold_in(key, 1), env.spec))
    episode = _each_env(agent, lambda lane: Episode.begun(env, keys.key_at(stream, 0, lane + _FIRST_RESET)))
    reported: list[str] = []
    jax.eval_shape(lambda: reported.extend(_tick(env, agent, stream, state, episode, jnp.int32(0))[-1]))
    probes = jax.tree.map(lambda x: jnp.zeros((budget.points, *x.shape), x.dtype), jax.eval_shape(probe, state))
    run = Run(stream, state, episode, Totals.empty(budget.points, tuple(reported)), probes)
    return run if isinstance(budget, StepBudget) else run._replace(episodes=jnp.int32(0), final_agent=state)


def advance(
    env: Env, agent: Agent, budget: Budget, run: Run, tick: jax.Array, segments: Any, probe: Probe = lambda state: {}
) -> tuple[Run, jax.Array, jax.Array]:
    """Carry on for at most `segments` segments. Returns the run, the tick, and whether there is more to do."""

    def unfinished(run: Run, tick: jax.Array) -> jax.Array:
        if isinstance(budget, StepBudget):
            return tick < budget.edges[-1]
        wanting = run.episodes < budget.episodes
        stuck = wanting & (run.episode.length.min() >= budget.patience)
        return in_any_run(wanting & ~stuck) & (tick < budget.last_tick - SEGMENT)

    def segment(loop: tuple[Run, jax.Array, Any]) -> tuple[Run, jax.Array, Any]:
        run, tick, left = loop
        if isinstance(budget, StepBudget):
            return *_segment_by_steps(env, agent, budget, probe, run, tick), left - 1
        return *_segment_by_episodes(env, agent, budget, probe, run, tick), left - 1

    run, tick, _ = lax.while_loop(lambda loop: (loop[2] > 0) & unfinished(*loop[:2]), segment, (run, tick, segments))
    return run, tick, unfinished(run, tick)


def _tick(
    env: Env, agent: Agent, stream: keys.Stream, state: Any, episode: Episode, tick: jax.Array
) -> tuple[Any, Episode, Sums, Sums]:
    """One step in each of the run's environments, then one update. Also gives what each of them adds to the totals."""
    step, agent = tick * (agent.parallel_envs or 1), jax.tree.map(_single_precision, agent)

    def interact(lane: Any, episode: Episode) -> tuple[Episode, Transition, Sums]:
        action = agent.act(keys.key_at(stream, tick, lane + _ACT), state, episode.obs, step)
        action = computed_once(jnp.asarray(action, jnp.int32))
        moved, (obs, reward, terminated) = env.step(keys.key_at(stream, tick, lane + _STEP), episode.state, action)
        reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
        after = episode.after(moved, obs, reward)
        truncated = (after.length >= env.time_limit) & ~terminated
        t = Transition(episode.obs, action, reward, after.obs, terminated, truncated)
        fresh = Episode.begun(env, keys.key_at(stream, tick, lane + _RESET))
        seen = {
            "returns": jnp.where(t.ended, after.reward, 0),
            "episodes": t.ended,
            "lengths": jnp.where(t.ended, after.length, 0),
            "rewards": reward,
            "discounted": rounded(episode.weight * reward),
            "gained_early": (reward > 0) & ~t.ended,
            "lost_early": (reward < 0) & ~t.ended,
            "terminations": terminated,
        }
        return select(t.ended, fresh, after), t, seen

    episode, t, seen = _each_env(agent, interact, episode)
    state, info = agent.update(keys.key_at(stream, tick, _UPDATE), state, t, step)
    return state, episode, seen, reported_sums(info)


def _segment_by_steps(
    env: Env, agent: Agent, budget: StepBudget, probe: Probe, run: Run, tick: jax.Array
) -> tuple[Run, jax.Array]:
    window = jnp.sum(budget.edges <= tick, dtype=jnp.int32)
    ticks = jnp.minimum(SEGMENT, budget.edges[window] - tick)

    def one_tick(tick: jax.Array, loop: tuple[Any, Episode, Sums]) -> tuple[Any, Episode, Sums]:
        state, episode, seen, reported = _tick(env, agent, run.stream, *loop[:2], tick)
        sums = {name: loop[2][name] + jnp.float32(value).sum() for name, value in (seen | reported).items()}
        return state, episode, sums

    zeros = {name: jnp.float32(0) for name in run.totals.names if name != "steps"}
    state, episode, sums = repeat(tick, tick + ticks, one_tick, (run.agent, run.episode, zeros))
    lanes = agent.parallel_envs or 1
    sums = {name: value if name in FIRST_SUMS + LAST_SUMS else value * lanes for name, value in sums.items()}
    totals = run.totals.add(run.totals.row({**sums, "steps": ticks * lanes}), window)
    probes = jax.tree.map(lambda curve, value: curve.at[window].set(value), run.probes, probe(state))
    return run._replace(agent=state, episode=episode, totals=totals, probes=probes), tick + ticks


def _segment_by_episodes(
    env: Env, agent: Agent, budget: EpisodeBudget, probe: Probe, run: Run, tick: jax.Array
) -> tuple[Run, jax.Array]:
    # Runs in a batch reach their budgets at different ticks. Freezing one would cost a select of its whole state at
    # every tick, so it plays on uncounted, and the loop pauses only to copy the state of a run that has just arrived.
    end = tick + SEGMENT

    def milestone(episodes: jax.Array) -> jax.Array:
        return budget.window(episodes) if run.probes else (episodes >= budget.episodes).astype(jnp.int32)

    def until_milestone(loop: tuple[jax.Array, Run, jax.Array]) -> tuple[jax.Array, Run, jax.Array]:
        tick, run, sums = loop
        before = milestone(run.episodes)

        def one_tick(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            tick, episodes, state, episode, sums = loop
            state, episode, seen, reported = _tick(env, agent, run.stream, state, episode, tick)
            rows, ended = run.totals.row({"steps": 1, **seen, **reported}), seen["episodes"]
            earlier = jnp.cumsum(ended) - ended if agent.parallel_envs else 0
            sums = sums.at[budget.window(episodes + earlier)].add(rows, mode="drop")
            return tick + 1, episodes + ended.sum(dtype=jnp.int32), state, episode, sums

        tick, episodes, state, episode, sums = lax.while_loop(
            lambda loop: (loop[0] < end) & ~in_any_run(milestone(loop[1]) > before),
            one_tick,
            (tick, run.episodes, run.agent, run.episode, sums),
        )
        window = jnp.where(milestone(episodes) > before, before, budget.points)
        probes = jax.tree.map(lambda curve, value: curve.at[window].set(value, mode="drop"), run.probes, probe(state))
        final = select(run.episodes < budget.episodes, state, run.final_agent)
        return tick, Run(run.stream, state, episode, run.totals, probes, episodes, final), sums

    def going(loop: tuple[jax.Array, Run, jax.Array]) -> jax.Array:
        return (loop[0] < end) & in_any_run(loop[1].episodes < budget.episodes)

    _, run, sums = lax.while_loop(going, until_milestone, (tick, run, jnp.zeros_like(run.totals.high)))
    return run._replace(totals=run.totals.add(sums)), end


def _each_env(agent: Agent, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` for each of the run's environments, with the number that sets its keys apart."""
    if agent.parallel_envs is None:
        return function(0, *arguments)
    return jax.vmap(function)(_PURPOSES * jnp.arange(agent.parallel_envs), *arguments)


def _single_precision(setting: Any) -> Any:
    """Learning is in float32 even where JAX's x64 is on."""
    return jnp.float32(setting) if jnp.result_type(setting) == jnp.float64 else setting
