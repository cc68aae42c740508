"""The training loop of one run: episodes, resets, time limits and learning curves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rljax.base.transition import Transition
from rljax.base.trees import named_arrays, select, strongly_typed
from rljax.batching import in_any_run, when
from rljax.compiler import keys
from rljax.compiler.xla.hints import computed_once
from rljax.compiler.xla.loops import repeat
from rljax.protocol import Agent, Env, Spec
from rljax.run import checks
from rljax.run.budget import Budget, EpisodeBudget, StepBudget
from rljax.run.checks import Highest
from rljax.run.curves import Totals, reported_sums
from rljax.run.episodes import Episode

SEGMENT = 1024
"""The most ticks between two chances to pause. Sums over so few are accurate in float32."""
_ACT, _STEP, _RESET, _UPDATE, _FIRST_RESET = range(5)
_PURPOSES = 8
Sums = dict[str, Any]
Probe = Callable[[Any], Any]
"""Measures an agent's state at the end of each window of the curves."""


class Run(NamedTuple):
    """All that a run needs to carry on, but the tick, which is kept apart so that all runs of a batch share it."""

    stream: keys.Stream
    agent: Any
    episode: Episode
    highest: Highest
    counts: Any
    totals: Any
    probes: Any
    episodes: Any = None
    """Under an episode budget, how many have ended."""
    final_agent: Any = None
    """Under an episode budget, the agent as it was when the last one ended."""

    @property
    def outcome(self) -> Any:
        """The agent's state at the end of the budget."""
        return self.agent if self.episodes is None else self.final_agent


class _Moving(NamedTuple):
    """The part of a run that every tick changes."""

    agent: Any
    episode: Episode
    highest: Highest
    counts: Any


def start(key: jax.Array, env: Env, agent: Agent, budget: Budget, probe: Probe = lambda state: {}) -> Run:
    """A run before its first tick."""
    key = keys.apart(key, env.noise_id)
    stream, state = keys.stream(key), first_state(key, env.spec, agent)

    def first_episode(lane: Any) -> tuple[Episode, jax.Array]:
        episode, noted = Episode.first(env, keys.key_at(stream, 0, lane + _FIRST_RESET))
        return episode._replace(carry=_first_carry(env, agent)), noted

    episode, noted = _each_env(agent, first_episode)
    moving, reported = (
        _Moving(state, episode, Highest(noted.max(), jnp.uint32(0)), agent.initial_counts(env.spec)),
        list[str](),
    )
    jax.eval_shape(lambda: reported.extend(_tick(env, agent, stream, moving, jnp.int32(0))[-1]))
    probes = jax.tree.map(lambda x: jnp.zeros((budget.points, *x.shape), x.dtype), jax.eval_shape(probe, state))
    run = Run(stream, *moving, Totals.empty(budget.points, tuple(reported)), probes)
    return run if isinstance(budget, StepBudget) else run._replace(episodes=jnp.int32(0), final_agent=state)


def first_state(key: jax.Array, spec: Spec, agent: Agent) -> Any:
    state = strongly_typed(agent.init(jax.random.fold_in(key, 1), spec))
    if agent.head_start is None:
        return state
    learned = checks.head_start_of(agent, jax.eval_shape(agent.kept, state))
    return learned if named_arrays(learned).keys() == named_arrays(state).keys() else agent.resumed(state, learned)


def _first_carry(env: Env, agent: Agent) -> Any:
    return strongly_typed(agent.initial_carry(env.spec))


class Advanced(NamedTuple):
    run: Run
    tick: jax.Array
    unfinished: jax.Array


def advance(
    env: Env, agent: Agent, budget: Budget, run: Run, tick: jax.Array, segments: Any, probe: Probe = lambda state: {}
) -> Advanced:
    """Carry on for at most `segments` segments."""

    def reached(run: Run, tick: jax.Array) -> Advanced:
        if isinstance(budget, StepBudget):
            return Advanced(run, tick, tick < budget.edges[-1])
        return Advanced(run, tick, in_any_run(_wants_more(budget, run, tick)))

    def segment(loop: tuple[Advanced, Any]) -> tuple[Advanced, Any]:
        (run, tick, _), left = loop
        by_budget: Any = _segment_by_steps if isinstance(budget, StepBudget) else _segment_by_episodes
        return reached(*by_budget(env, agent, budget, probe, run, tick)), left - 1

    def goes_on(loop: tuple[Advanced, Any]) -> jax.Array:
        so_far, left = loop
        return so_far.unfinished & (left > 0)

    return lax.while_loop(goes_on, segment, (reached(run, tick), segments))[0]


def _tick(env: Env, agent: Agent, stream: keys.Stream, now: _Moving, tick: jax.Array) -> tuple[_Moving, Sums, Sums]:
    """One step in each of the run's environments, then one update. Also gives what each of them adds to the totals."""
    episode, t, highest, seen = experience(env, agent, stream, now.agent, now.counts, now.episode, tick)
    state, counts, reported = learned_from(t, agent, stream, now.agent, now.counts, tick)
    return _Moving(state, episode, now.highest.beside(highest), counts), seen, reported_sums(reported)


def experience(
    env: Env, agent: Agent, stream: keys.Stream, state: Any, counts: Any, episodes: Episode, tick: jax.Array
) -> tuple[Episode, Transition, Highest, Sums]:
    """One step in each of the run's environments."""
    step, agent = tick * (agent.parallel_envs or 1), jax.tree.map(_single_precision, agent)

    def interact(lane: Any, episode: Episode) -> tuple[Episode, Transition, Highest, Sums]:
        key = keys.key_at(stream, tick, lane + _ACT)
        decided = keys.given_to(agent.seeing(counts, episode.obs).decide, key, state, episode.carry, episode.obs, step)
        chosen, carry, extras = checks.decision_of(agent, decided, episode.carry)
        action = computed_once(checks.action_of(agent, env.spec, chosen))
        after, reward, terminated, noted = episode.step(env, keys.key_at(stream, tick, lane + _STEP), action)
        truncated = (after.length >= env.time_limit) & ~terminated
        t = Transition(episode.obs, action, reward, after.obs, terminated, truncated, extras)

        def begin(_: Any) -> tuple[Episode, jax.Array]:
            fresh, noted = Episode.begun(env, keys.key_at(stream, tick, lane + _RESET), (after.state, after.obs))
            return fresh._replace(carry=_first_carry(env, agent)), noted

        going_on = after._replace(carry=carry), noted
        following, noted_fresh = when(t.ended, begin, going_on) if env.resets_slowly else begin(None)
        following = following if env.resets_slowly else select(t.ended, following, going_on[0])
        highest = Highest(jnp.maximum(noted, noted_fresh), checks.noted_action(env.spec, episode.obs, chosen))
        early_reward = jnp.where(t.ended, 0, reward)
        seen = {
            "returns": jnp.where(t.ended, after.reward, 0),
            "episodes": t.ended,
            "lengths": jnp.where(t.ended, after.length, 0),
            "rewards": reward,
            "discounted": episode.weight * reward,
            "gained_early": early_reward > 0,
            "lost_early": early_reward < 0,
            "terminations": terminated,
        }
        return following, t, highest, seen

    return _each_env(agent, interact, episodes)


def learned_from(
    t: Transition, agent: Agent, stream: keys.Stream, state: Any, counts: Any, tick: jax.Array
) -> tuple[Any, Any, Any]:
    """The agent's state and counts after its update, and what that reported."""
    step, agent = tick * (agent.parallel_envs or 1), jax.tree.map(_single_precision, agent)
    key, counts = keys.key_at(stream, tick, _UPDATE), agent.counted(counts, t)
    updated = keys.given_to(agent.seeing(counts, t.next_obs, t, key).update, key, state, t, step)
    state, reported = checks.update_of(agent, updated, state)
    return state, counts, reported


def _segment_by_steps(
    env: Env, agent: Agent, budget: StepBudget, probe: Probe, run: Run, tick: jax.Array
) -> tuple[Run, jax.Array]:
    window = jnp.searchsorted(budget.edges, tick, "right", method="scan_unrolled").astype(jnp.int32)
    ticks = jnp.minimum(SEGMENT, budget.edges[window] - tick)

    def one_tick(tick: jax.Array, loop: tuple[_Moving, jax.Array]) -> tuple[_Moving, jax.Array]:
        moving, sums = loop
        moving, seen, reported = _tick(env, agent, run.stream, moving, tick)
        return moving, sums + run.totals.row({"steps": 1, **seen, **reported})

    moving, sums = repeat(tick, tick + ticks, one_tick, (_moving(run), _no_sums(run)))
    totals = run.totals.add(_of_all_envs(sums), window)
    probes = _probed(probe, moving.agent, run.probes, window, tick + ticks == budget.edges[window])
    return run._replace(**moving._asdict(), totals=totals, probes=probes), tick + ticks


class _Counting(NamedTuple):
    tick: jax.Array
    episodes: jax.Array
    moving: _Moving
    totals: Totals
    pending: jax.Array
    """For each of the run's environments, since an episode last ended."""


def _segment_by_episodes(
    env: Env, agent: Agent, budget: EpisodeBudget, probe: Probe, run: Run, tick: jax.Array
) -> tuple[Run, jax.Array]:
    # Runs in a batch reach their budgets at different ticks. Freezing one would cost a select of its whole state
    # at every tick, so it plays on uncounted, and the loop pauses only to copy a run that has just arrived.
    end = tick + SEGMENT

    def milestone(episodes: jax.Array) -> jax.Array:
        return budget.window(episodes) if run.probes else (episodes >= budget.episodes).astype(jnp.int32)

    def one_tick(now: _Counting) -> _Counting:
        moving, seen, reported = _tick(env, agent, run.stream, now.moving, now.tick)
        pending, ended = now.pending + now.totals.row({"steps": 1, **seen, **reported}), seen["episodes"]
        earlier = jnp.cumsum(ended) - ended if agent.parallel_envs else 0
        window = jnp.where(ended.any(), budget.window(now.episodes + earlier), budget.points)
        episodes, totals = now.episodes + ended.sum(dtype=jnp.int32), now.totals.gather(pending, window)
        return _Counting(now.tick + 1, episodes, moving, totals, jnp.where(ended.any(), 0, pending))

    def until_milestone(loop: tuple[_Counting, Run]) -> tuple[_Counting, Run]:
        before, run = loop
        passed = milestone(before.episodes)
        now = lax.while_loop(
            lambda now: (now.tick < end) & ~in_any_run(milestone(now.episodes) > passed), one_tick, before
        )

        has_stopped = (before.episodes < budget.episodes) & ~_wants_more(budget, _at(run, now), now.tick)
        final = when(has_stopped, lambda _: now.moving.agent, run.final_agent)
        probes = _probed(
            probe, now.moving.agent, run.probes, passed, milestone(now.episodes) > passed, milestone(now.episodes)
        )
        return now, run._replace(probes=probes, final_agent=final)

    def goes_on(loop: tuple[_Counting, Run]) -> jax.Array:
        now, _ = loop
        return (now.tick < end) & in_any_run(now.episodes < budget.episodes)

    first = _Counting(tick, run.episodes, _moving(run), run.totals, _no_sums(run))
    now, run = lax.while_loop(goes_on, until_milestone, (first, run._replace(agent=None, totals=None)))
    window, unended = budget.window(now.episodes), _of_all_envs(now.pending)
    return _at(run, now)._replace(totals=now.totals.gather(unended, window).settled(window)), end


def _no_sums(run: Run) -> jax.Array:
    """A row of zeros for each of the run's environments."""
    return jnp.zeros((*run.episode.length.shape, len(run.totals.names)), jnp.float32)


def _of_all_envs(sums: jax.Array) -> jax.Array:
    return sums.reshape(-1, sums.shape[-1]).sum(axis=0)


def _probed(probe: Probe, state: Any, curves: Any, window: jax.Array, is_over: jax.Array, until: Any = None) -> Any:
    """With a reading for `window` if that `is_over`. Episodes that end together may pass all `until` another."""

    def read(curves: Any) -> Any:
        def entered(curve: jax.Array, value: jax.Array) -> jax.Array:
            if until is None or value.ndim:
                return curve.at[window].set(value, mode="drop")
            return jnp.where((jnp.arange(len(curve)) >= window) & (jnp.arange(len(curve)) < until), value, curve)

        return jax.tree.map(entered, curves, probe(state))

    return when(is_over, read, curves) if curves else curves


def _moving(run: Run) -> _Moving:
    return _Moving(run.agent, run.episode, run.highest, run.counts)


def _at(run: Run, now: _Counting) -> Run:
    return run._replace(**now.moving._asdict(), episodes=now.episodes)


def _wants_more(budget: Any, run: Run, tick: jax.Array) -> jax.Array:
    is_stuck = (run.episode.length.min() >= budget.patience) | (tick >= budget.last_tick - SEGMENT)
    return (run.episodes < budget.episodes) & ~is_stuck


def _each_env(agent: Agent, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` for each of the run's environments, with the number that sets its keys apart."""
    if agent.parallel_envs is None:
        return function(0, *arguments)
    return jax.vmap(function)(_PURPOSES * jnp.arange(agent.parallel_envs), *arguments)


def _single_precision(setting: Any) -> Any:
    """Learning is in float32 even where JAX's x64 is on."""
    return jnp.float32(setting) if jnp.result_type(setting) == jnp.float64 else setting
