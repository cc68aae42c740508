"""The three things that the engine does to one run: start it, advance it and measure it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rljax import loop, policies
from rljax.budget import Budget, StepBudget
from rljax.curves import ordered_sum
from rljax.protocol import Agent, Env
from rljax.rollout import episode_return
from rljax.trees import from_named_arrays, named_arrays

Arrays = dict[str, Any]


class Inputs(NamedTuple):
    env: Env
    agent: Agent
    truth: Any
    """For an agent that predicts: the exact v, and each state's weight in its error."""
    seed: jax.Array


@dataclass(frozen=True)
class Kernels:
    """A run's state goes in and out as arrays by name, ready for a checkpoint."""

    scored: bool
    """Whether `measure` gives the table of values, for exact regret."""
    regret_curve: bool
    eval_episodes: int
    keep_agents: bool

    def start(self, inputs: Inputs, budget: Budget) -> Arrays:
        return named_arrays(self._new_run(inputs, budget))

    def advance(
        self, inputs: Inputs, budget: Budget, state: Arrays, tick: jax.Array, segments: jax.Array
    ) -> tuple[Arrays, jax.Array, jax.Array]:
        run = self._run(inputs, budget, state)
        run, tick, more = loop.advance(inputs.env, inputs.agent, budget, run, tick, segments, self._probe(inputs))
        return named_arrays(run), tick, more

    def measure(self, inputs: Inputs, budget: Budget, state: Arrays) -> Arrays:
        env, agent, _, seed = inputs
        run = self._run(inputs, budget, state)
        learned, metrics = agent.learned(run.outcome), run.totals.metrics()._asdict()
        curves = metrics.pop("curves") | run.probes
        steps = curves.pop("steps")
        if not isinstance(budget, StepBudget):
            curves["length"] = steps / curves.pop("episodes")
        arrays = named_arrays(learned)
        metrics["diverged"] = ~jnp.all(jnp.array([True, *(jnp.isfinite(leaf).all() for leaf in arrays.values())]))
        if "value_error" in curves:
            metrics["value_error"] = self._probe(inputs)(learned)["value_error"]
        if self.eval_episodes:
            keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 2), self.eval_episodes)
            play = jax.vmap(lambda key: episode_return(key, env, lambda key, obs: agent.exploit(key, learned, obs)))
            metrics["greedy_return"] = ordered_sum(play(keys)) / self.eval_episodes
        outputs = {"column": metrics, "curve": curves, "agent": arrays if self.keep_agents else {}}
        return named_arrays(outputs | ({"values": _all_values(inputs, learned)} if self.scored else {}))

    def _new_run(self, inputs: Inputs, budget: Budget) -> loop.Run:
        return loop.start(jax.random.key(inputs.seed), inputs.env, inputs.agent, budget, self._probe(inputs))

    def _run(self, inputs: Inputs, budget: Budget, state: Arrays) -> loop.Run:
        return from_named_arrays(_template(self, inputs, budget), state)

    def _probe(self, inputs: Inputs) -> loop.Probe:
        def probe(state: Any) -> Arrays:
            if inputs.truth is not None:
                v, weights = inputs.truth
                errors = jnp.where(weights > 0, weights * (_all_values(inputs, state) - v) ** 2, 0)
                return {"value_error": jnp.sqrt(ordered_sum(errors))}
            return {"greedy": policies.greedy_probs(_all_values(inputs, state)) > 0} if self.regret_curve else {}

        return probe


# Under `jit`, so that a run's structure is traced once for all three kernels.
_template = jax.jit(Kernels._new_run, static_argnums=0).eval_shape


def _all_values(inputs: Inputs, state: Any) -> jax.Array:
    return jax.vmap(lambda obs: inputs.agent.values(state, obs))(jnp.arange(inputs.env.spec.num_states))
