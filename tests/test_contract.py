"""What every environment and every agent must do."""

import re

import chex
import jax
import numpy as np
import pytest

import rljax
from rljax import agents, batching, envs
from rljax.settings import configure

STEPS = 12
SMALL_DQN = {"hidden": (12,), "batch_size": 4, "capacity": 997, "num_envs": 2, "warmup": 2, "train_every": 2}


def make_agent(name):
    return agents.make(name, **(SMALL_DQN if name == "dqn" else {}))


def stacked(*trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def play(key, env):
    state, obs = env.reset(key)
    return obs, env.step(jax.random.fold_in(key, 1), state, np.int32(env.spec.num_actions - 1))[1]


def learn(key, agent):
    return rljax.train(key, envs.make("lecture-grid", slip=0.2, step_reward=-1, time_limit=3), agent, steps=STEPS)


def other_values(subject):
    floats = {name: value for name, value in vars(subject).items() if isinstance(value, float)}
    return configure(subject, {name: 0.75 * value for name, value in floats.items()})


CASES = [pytest.param(play, envs.make, name, id=name) for name in envs.BUILT_IN]
CASES += [pytest.param(learn, make_agent, name, id=name) for name in agents.BUILT_IN]


@pytest.mark.parametrize(("function", "make", "name"), CASES)
def test_contract(function, make, name):
    subjects, keys, traces = [make(name), other_values(make(name))], jax.random.split(jax.random.key(0)), []
    jitted = jax.jit(lambda *arguments: traces.append(1) or function(*arguments))
    alone = [jitted(key, subject) for key, subject in zip(keys, subjects, strict=True)]
    assert len(traces) == 1, "a new value of a leaf was traced again"
    with jax.disable_jit():
        chex.assert_trees_all_close(function(keys[0], subjects[0]), alone[0], rtol=1e-4, atol=1e-5)
    together = jax.jit(jax.vmap(function))(keys, stacked(*subjects))
    chex.assert_trees_all_close(together, stacked(*alone), rtol=1e-5, atol=1e-6)
    if function is learn:
        reseeded = jax.tree.leaves(jitted(keys[1], subjects[0])[0])
        assert not all(map(np.array_equal, reseeded, jax.tree.leaves(alone[0][0]))), "the seed was ignored"


@pytest.mark.parametrize("name", agents.BUILT_IN)
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_training_lowers_for_accelerators(name, platform, monkeypatch):
    """With no host callback, and no select of a whole table or buffer, as a batched `cond` or `while` would make."""
    monkeypatch.setattr(batching, "on_gpu", lambda: True)
    env = envs.gridworld(["S" + "." * 995 + "G"])
    train = jax.jit(jax.vmap(lambda key, agent: rljax.train(key, env, agent, steps=10_000, points=20)))
    agent = make_agent(name)
    traced = train.trace(jax.random.split(jax.random.key(0), 3), stacked(agent, agent, agent))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "callback" not in text and "optimization_barrier" not in text
    assert re.search(r"stablehlo\.scatter", text) and "3x997" in text
    if name != "dqn":  # whose gradient through the embedding is a table of its own
        assert not re.search(r"stablehlo\.select.*tensor<3x997x", text)
    assert not re.search(r"stablehlo\.select.*tensor<3x997x\dx(i32|i1)>", text)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads the CPU compiler's output")
@pytest.mark.parametrize("name", agents.BUILT_IN)
def test_no_table_or_buffer_is_copied_at_each_step(name):
    if jax.__version_info__ < (0, 12) and name in ("sarsa-lambda", "monte-carlo", "reinforce"):
        pytest.xfail("older XLA copies traces, unless it has the options that a sweep gives it")
    env = envs.make("cartpole") if name == "dqn" else envs.gridworld(["S" + "." * 995 + "G"])
    train = jax.jit(jax.vmap(lambda key: rljax.train(key, env, make_agent(name), steps=10_000)))
    text = train.lower(jax.random.split(jax.random.key(0), 3)).compile().as_text()
    bodies = [
        re.search(rf"^%?{re.escape(body)} .*?^}}", text, re.M | re.S)[0]
        for body in re.findall(r"body=%?([\w.\-]+)", text)
    ]
    stepping = [body for body in bodies if "scatter" in body]
    assert stepping
    assert not any(re.search(r"\[3,(997|3988)\b[\d,]*\]\S* copy\(", body) for body in stepping)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_loop_takes_every_turn_in_order(on_gpu, monkeypatch):
    monkeypatch.setattr(batching, "on_gpu", lambda: on_gpu)
    last = jax.jit(lambda end: batching.repeat(np.int32(3), end, lambda turn, seen: seen + (turn == seen), 3))
    assert [last(end) for end in (3, 9, 13, 40)] == [3, 9, 13, 40]


def test_jit_tells_every_agent_from_the_others():
    structures = [jax.tree.structure(agents.make(name)) for name in agents.BUILT_IN]
    assert all(structures.count(structure) == 1 for structure in structures)
