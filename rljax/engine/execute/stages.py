"""The three things that the engine does to one run: start it, advance it and measure it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rljax.base.trees import Arrays, from_named_arrays, named_arrays
from rljax.compiler.keys import apart, run_key
from rljax.protocol import Agent, Env
from rljax.run import loop
from rljax.run.budget import Budget, StepBudget
from rljax.run.curves import Totals, ordered_sum
from rljax.run.rollout import greedy_return, played_policy


class Inputs(NamedTuple):
    env: Env
    agent: Agent
    truth: Any
    """For an agent that predicts: the exact v, and each state's weight in its error."""
    seed: jax.Array
    twin: jax.Array
    """How many earlier worlds of the sweep have the same `noise_id`."""


@dataclass(frozen=True)
class Stages:
    """A run's state goes in and out as arrays by name, ready for a checkpoint."""

    scored: bool
    """Whether `measure` gives the final policy and values, for exact scores."""
    regret_curve: bool
    eval_episodes: int
    eval_curve: bool
    keep_agents: bool
    occasion: object = None
    """The design's, where there is code of the user's."""

    def start(self, inputs: Inputs, budget: Budget) -> Arrays:
        return named_arrays(self._new_run(inputs, budget))

    def advance(
        self, inputs: Inputs, budget: Budget, state: Arrays, tick: jax.Array, segments: jax.Array
    ) -> tuple[Arrays, jax.Array, jax.Array, jax.Array]:
        """The state, the tick, whether there is more to do, and whether a state or action was out of range."""
        run = self._run(inputs, budget, state)
        run, tick, more = loop.advance(inputs.env, inputs.agent, budget, run, tick, segments, self._probe(inputs))
        return named_arrays(run), tick, more, _is_wrong(inputs, run)

    def measure(self, inputs: Inputs, budget: Budget, state: Arrays) -> Arrays:
        env, agent, run = inputs.env, inputs.agent, self._run(inputs, budget, state)
        key = run_key(inputs.seed, inputs.twin)
        learned, metrics = agent.kept(run.outcome), run.totals.metrics()._asdict()
        curves = metrics.pop("curves") | run.probes
        del curves["steps"]
        if not isinstance(budget, StepBudget):
            del curves["episodes"]
        metrics |= _failures(inputs, learned, agent.kept(loop.first_state(apart(key, env.noise_id), env.spec, agent)))
        if inputs.truth is not None:
            metrics["value_error"] = self._probe(inputs)(learned)["value_error"]
        if self.eval_episodes:
            metrics["greedy_return"] = greedy_return(key, env, agent, learned, self.eval_episodes)
        outputs = {
            "column": metrics,
            "curve": curves,
            "tally": _tallies(run.totals),
            "highest": run.highest,
            "agent": named_arrays(learned) if self.keep_agents else {},
        }
        if self.scored:
            outputs |= {"values": _all_values(inputs, learned), "policy": _policy(inputs, learned)}
        return named_arrays(outputs)

    def sum_names(self, inputs: Inputs, budget: Budget) -> tuple[str, ...]:
        """Of the columns of a run's totals."""
        return _template(self, inputs, budget).totals.names

    def _new_run(self, inputs: Inputs, budget: Budget) -> loop.Run:
        return loop.start(run_key(inputs.seed, inputs.twin), inputs.env, inputs.agent, budget, self._probe(inputs))

    def _run(self, inputs: Inputs, budget: Budget, state: Arrays) -> loop.Run:
        return from_named_arrays(_template(self, inputs, budget), state)

    def _probe(self, inputs: Inputs) -> loop.Probe:
        def probe(state: Any) -> Arrays:
            readings = {"greedy": _policy(inputs, state)} if self.regret_curve else {}
            if inputs.truth is not None:
                v, weights = inputs.truth
                errors = jnp.where(weights > 0, weights * (_all_values(inputs, state) - v) ** 2, 0)
                readings["value_error"] = jnp.sqrt(ordered_sum(errors))
            if self.eval_curve:
                key = run_key(inputs.seed, inputs.twin)
                readings["greedy_return"] = greedy_return(key, inputs.env, inputs.agent, state, self.eval_episodes)
            return readings

        return probe


# Under `jit`, so that a run's structure is traced once for all three stages.
_template = jax.jit(Stages._new_run, static_argnums=0).eval_shape


def _all_values(inputs: Inputs, state: Any) -> jax.Array:
    return jax.vmap(lambda obs: inputs.agent.values(state, obs))(jnp.arange(inputs.env.spec.num_states))


def _policy(inputs: Inputs, state: Any) -> jax.Array:
    spec = inputs.env.spec
    return played_policy(inputs.agent, state, spec.num_states or 0, spec.num_actions)


def _is_wrong(inputs: Inputs, run: loop.Run) -> jax.Array:
    """A learner whose values have diverged may take an action that its state lacks. Its code is not at fault."""
    return run.highest.is_wrong(inputs.env.spec) & ~run.highest.is_only_illegal(inputs.env.spec)


def _tallies(totals: Totals) -> Arrays:
    """What the score needs beside the curves, and what shows which kind of score suits the world."""
    pay = jnp.where(totals["terminations"] > 0, totals["returns"] / totals["terminations"], jnp.nan)
    return {
        "discounted": totals["discounted"],
        "gained_early": ordered_sum(totals["gained_early"]),
        "lost_early": ordered_sum(totals["lost_early"]),
        "least_pay": jnp.nanmin(pay),
        "most_pay": jnp.nanmax(pay),
    }


def _failures(inputs: Inputs, learned: Any, initial: Any) -> Arrays:
    """Whether what was learned stopped being finite, and whether nothing was learned at all."""

    def unchanged(now: jax.Array, before: jax.Array) -> jax.Array:
        return (now == before) | (jnp.isnan(now) & jnp.isnan(before))

    def is_sound(now: jax.Array, before: jax.Array) -> jax.Array:
        finite = jnp.isfinite(now)
        rules_out_an_action = jnp.isneginf(now) & finite.any(axis=-1, keepdims=True) if jnp.ndim(now) else False
        return finite | rules_out_an_action | unchanged(now, before)

    def everywhere(holds: Any, now: Any, before: Any) -> jax.Array:
        flags = jax.tree.map(holds, named_arrays(now), named_arrays(before))
        return jnp.all(jnp.array([True, *map(jnp.all, flags.values())]))

    # A table's values may stand still while a model or a count beside them grows.
    told = [_all_values(inputs, state) if inputs.agent.tabular else state for state in (learned, initial)]
    return {"diverged": ~everywhere(is_sound, learned, initial), "untrained": everywhere(unchanged, *told)}
