"""What each method of a user's agent or world computes, traced once for each program that the sweep compiles."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rljax import spaces
from rljax.base.transition import Transition
from rljax.engine.fingerprints.data import describe, digest
from rljax.engine.fingerprints.jaxprs import computed
from rljax.engine.plan.design import Design
from rljax.engine.plan.groups import make_groups
from rljax.protocol import Agent, Env

Entry = dict[str, Any]
Calls = dict[str, Callable[..., Any]]
"""By method, a function of a world, an agent, a key and a whole number."""
_LEAVE_RESULTS_ALONE = {"check", "name", "padded", "continuous", "has_network", "resets_slowly", "values_given"}


def traces(design: Design, agents: list[Entry], envs: list[Entry]) -> Iterator[tuple[Entry, dict[str, str]]]:
    """Each entry of `own_code.sources`, with a hash for each method of the protocol."""
    groups = make_groups(design)
    for side, entries, protocol, calls in ((0, envs, Env, _ENV_CALLS), (1, agents, Agent, _AGENT_CALLS)):
        places = {variant: place for place, entry in enumerate(entries) for variant in entry["variants"]}
        found: dict[int, list[dict[str, str]]] = defaultdict(list)
        for group in groups:
            members = defaultdict(list)
            for variant, *pair in zip(design.pairs[group.configs, side], group.envs, group.agents, strict=True):
                if variant in places:
                    members[places[variant]].append(pair)
            for place, pairs in members.items():
                found[place].append(_traced(pairs, calls, digest(entries[place]["source"])))
        for place, entry in enumerate(entries):
            # What the engine may use, but is not traced here, is known by its source alone.
            others = entry["source"].keys() & set(dir(protocol)) - calls.keys() - _LEAVE_RESULTS_ALONE
            untraced = {name: entry["source"][name] for name in sorted(others) if not name.startswith("_")}
            whole = digest(entry["source"])
            untraced = {name: whole if callable(getattr(protocol, name)) else own for name, own in untraced.items()}
            yield entry, untraced | {name: digest([each[name] for each in found[place]]) for name in calls}


def _traced(pairs: list[list[Any]], calls: Calls, source: str) -> dict[str, str]:
    """Numbers that all the pairs share are constants, so that a new setting at a neutral default leaves no trace."""
    first, structure = jax.tree.flatten(pairs[0])
    columns = zip(*map(jax.tree.leaves, pairs), strict=True)
    varied = [place for place, c in enumerate(columns) if np.ndim(c[0]) or any(value != c[0] for value in c)]
    arguments = [first[place] for place in varied], jax.eval_shape(lambda: jax.random.key(0)), np.int32(0)

    def hashed(call: Callable[..., Any]) -> str:
        def function(inputs: list[Any], key: jax.Array, number: jax.Array) -> Any:
            leaves = dict(enumerate(first)) | dict(zip(varied, inputs, strict=True))
            return call(*jax.tree.unflatten(structure, leaves.values()), key, number)

        try:
            return computed(function, arguments, source)
        except NotImplementedError:
            return "undefined"
        except Exception:  # if training needs this method, it will say what is wrong
            return source

    return {name: hashed(call) for name, call in calls.items()}


def _unknown(tree: Any, number: jax.Array, salt: int) -> Any:
    """Arrays shaped like `tree` that stand for any values, so that no branch is decided while tracing."""
    leaves, structure = jax.tree.flatten(jax.eval_shape(lambda: tree))
    stand_ins = [_any_value(leaf, jax.lax.optimization_barrier(number + 8 * i + salt)) for i, leaf in enumerate(leaves)]
    return jax.tree.unflatten(structure, stand_ins)


def _any_value(like: Any, number: jax.Array) -> jax.Array:
    is_key = jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key)
    return jnp.broadcast_to(jax.random.key(number) if is_key else number.astype(like.dtype), like.shape)


def _state(env: Env, agent: Agent, key: jax.Array, number: jax.Array) -> Any:
    return _unknown(jax.eval_shape(lambda: agent.init(key, env.spec)), number, 1)


def _obs(env: Env, number: jax.Array) -> Any:
    return _unknown(spaces.zeros(env.spec.observation), number, 2)


def _carry(env: Env, agent: Agent, number: jax.Array) -> Any:
    return _unknown(agent.initial_carry(env.spec), number, 4)


def _seeing(env: Env, agent: Agent, key: jax.Array, number: jax.Array) -> Agent:
    if (counts := agent.initial_counts(env.spec)) is None:
        return agent
    t = Transition(number, number, jnp.float32(0), number, False, False)
    return agent.seeing(_unknown(counts, number, 5), number + 1, t, key)


def _decided(env: Env, agent: Agent, key: jax.Array, number: jax.Array) -> Any:
    return _seeing(env, agent, key, number).decide(
        key, _state(env, agent, key, number), _carry(env, agent, number), _obs(env, number), number
    )


def _transition(env: Env, agent: Agent, key: jax.Array, number: jax.Array) -> Transition:
    action, extras = env.spec.any_action(), _decided(env, agent, key, number)[2]
    one = Transition(_obs(env, number), action, jnp.float32(0), _obs(env, number), False, False, extras)
    batch = (agent.parallel_envs,) if agent.parallel_envs else ()
    return _unknown(jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*batch, *jnp.shape(leaf))), one), number, 3)


def _facts(*values: Any) -> Any:
    """Plain values as an output of a traced function."""
    return {digest(describe(values)): 0}


_ENV_CALLS: Calls = {
    "spec": lambda env, agent, key, n: (env.spec.legal, _facts(env.spec.replace(legal=None))),
    "noise_id": lambda env, agent, key, n: np.uint32(0) + env.noise_id,
    "reset": lambda env, agent, key, n: env.reset(key),
    "step": lambda env, agent, key, n: env.step(
        key, _unknown(env.reset(key)[0], n, 1), _unknown(env.spec.any_action(), n, 0)
    ),
    "mdp": lambda env, agent, key, n: env.mdp(),
}
_AGENT_CALLS: Calls = {
    "parallel_envs": lambda env, agent, key, n: _facts(agent.parallel_envs),
    "estimates": lambda env, agent, key, n: _facts(agent.estimates),
    "init": lambda env, agent, key, n: agent.init(key, env.spec),
    "act": lambda env, agent, key, n: _seeing(env, agent, key, n).act(key, _state(env, agent, key, n), _obs(env, n), n),
    "initial_carry": lambda env, agent, key, n: agent.initial_carry(env.spec),
    "decide": _decided,
    "play": lambda env, agent, key, n: agent.play(key, _state(env, agent, key, n), _carry(env, agent, n), _obs(env, n)),
    "update": lambda env, agent, key, n: _seeing(env, agent, key, n).update(
        key, _state(env, agent, key, n), _transition(env, agent, key, n), n
    ),
    "values": lambda env, agent, key, n: agent.values(_state(env, agent, key, n), _obs(env, n)),
    "final_policy": lambda env, agent, key, n: agent.final_policy(_state(env, agent, key, n), _obs(env, n)),
    "exploit": lambda env, agent, key, n: agent.exploit(key, _state(env, agent, key, n), _obs(env, n)),
    "followed_policy": lambda env, agent, key, n: agent.followed_policy(env.spec),
    "learned": lambda env, agent, key, n: agent.learned(_state(env, agent, key, n)),
}
