"""What every environment and every agent must do."""

import functools

import chex
import jax
import numpy as np
import optax
import pytest

import rljax
from bench import compiled
from rljax import agents, envs, planning
from rljax.compiler import program
from rljax.planning import evaluation
from rljax.run import whole
from rljax.settings import configure

STEPS = 12
SMALL_DQN = {"hidden": (12,), "batch_size": 4, "capacity": 997, "num_envs": 2, "warmup": 2, "train_every": 2}
SMALL_ROLLOUTS = {"hidden": (12,), "num_envs": 2, "rollout": 3, "epochs": 1, "minibatches": 2}
_DAMPED_ADAM = functools.partial(optax.adam, eps=1e-4)


def make_agent(name):
    return agents.make(name, **(SMALL_DQN if name == "dqn" else SMALL_ROLLOUTS if name in ("ppo", "pqn") else {}))


def steady_agent(name):
    """The gradient for an action that a tiny batch lacks is only rounding, which Adam's own eps would make a step."""
    agent = make_agent(name)
    return agent.replace(optimizer=_DAMPED_ADAM) if name == "ppo" else agent


def stacked(*trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def play(key, env):
    state, obs = env.reset(key)
    return obs, env.step(jax.random.fold_in(key, 1), state, env.spec.any_action() + 1)[1]


def learn(key, agent):
    return rljax.train(key, envs.make("lecture-grid", slip=0.2, step_reward=-1, time_limit=3), agent, steps=STEPS)


def other_values(subject):
    floats = {name: value for name, value in vars(subject).items() if isinstance(value, float)}
    return configure(subject, {name: 0.75 * value for name, value in floats.items()})


CASES = [pytest.param(play, envs.make, name, id=name) for name in envs.BUILT_IN]
CASES += [
    pytest.param(learn, steady_agent, name, id=name, marks=[pytest.mark.slow] * (name not in ("sarsa", "td", "ppo")))
    for name in agents.BUILT_IN
]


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


@pytest.fixture
def as_if_on(monkeypatch):
    """Has rljax choose the forms that it gives a kind of device, through XLA alone. They still run here."""

    def switch(backend):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        monkeypatch.setattr(whole, "fused", lambda function, in_step: function)
        whole._train.clear_cache()

    yield switch
    whole._train.clear_cache()


@pytest.mark.slow
@pytest.mark.parametrize("name", agents.BUILT_IN)
def test_training_lowers_for_a_tpu(name):
    """With no host callback, and no select of a whole table or buffer at each step, as a batched `cond` would make."""
    env = envs.gridworld(["S" + "." * 995 + "G"])
    train = jax.jit(jax.vmap(lambda key, agent: rljax.train(key, env, agent, steps=10_000, points=20)))
    agent = make_agent(name)
    traced = train.trace(jax.random.split(jax.random.key(0), 3), stacked(agent, agent, agent))
    module = traced.lower(lowering_platforms=("tpu",)).compiler_ir("stablehlo")
    assert "callback" not in str(module)

    def in_loops(region, depth):
        for op in region.ops:
            yield from [op] * (depth >= 2)
            for inner in op.regions if op.name != "case" else ():
                yield from in_loops(inner, depth + (op.name == "while"))

    own = [False] * len(next(op for op in module.body.operations if hasattr(op, "arguments")).arguments)
    each_step = [(op.name, op.results[0].shape[:2]) for op in in_loops(program.parse(module, own), 0)]
    assert any(name == "scatter" and (shape == (3, 997) or not agent.tabular) for name, shape in each_step)
    assert not agent.tabular or ("select", (3, 997)) not in each_step  # an embedding's gradient is a table of its own


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"steps": 690}, {"episodes": 40}], ids=["steps", "episodes"])
@pytest.mark.parametrize("name", [name for name, agent in agents.BUILT_IN.items() if agent.tabular])
def test_every_agents_kernel_learns_what_xla_does(name, budget, as_if_on):
    env, keys = (
        envs.gridworld(["S..#.", ".C..H", ".....", "#...G"], slip=0.25, step_reward=-1, cliff_reward=-3, time_limit=30),
        jax.random.split(jax.random.key(0), 21),
    )
    # With long steps, a softmax policy magnifies the last bit by which XLA's exp differs from the kernel's.
    agent = agents.make(name, step_size=0.05 if name in ("reinforce", "actor-critic") else 0.5, discount=1.0)
    train = jax.vmap(lambda key: rljax.train(key, env, agent, points=10, **budget))
    assert "callback" in jax.jit(train).lower(keys).as_text()
    ours = jax.jit(train)(keys)
    alone = rljax.train(keys[20], env, agent, points=10, **budget)
    jax.tree.map(lambda one, all: np.testing.assert_array_equal(one, all[20]), alone, ours)
    as_if_on("gpu" if "steps" in budget else "cpu")
    close = jax.tree.map(
        lambda *pair: np.isclose(*pair, 1e-4, 1e-4, True).reshape(21, -1).all(axis=1), ours, train(keys)
    )
    # A last bit can break a tie between actions, after which two runs part.
    assert np.all(jax.tree.leaves(close), axis=0).sum() >= 17


@pytest.mark.slow
def test_the_forms_for_a_gpu_give_the_same_dqn(as_if_on):
    agent = agents.DQN(**SMALL_DQN | {"num_envs": 3, "warmup": 30, "target_period": 7})
    env, keys = envs.make("lecture-grid", slip=0.2, step_reward=-1), jax.random.split(jax.random.key(0), 3)
    found = []
    for backend in ("cpu", "gpu"):
        as_if_on(backend)
        state, metrics = jax.vmap(lambda key: rljax.train(key, env, agent, steps=690, points=10))(keys)
        found.append((agent.learned(state), metrics))
    chex.assert_trees_all_close(*found, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_xla_copies_no_replay_buffer_at_each_step():
    train = jax.jit(jax.vmap(lambda key: rljax.train(key, envs.make("cartpole"), make_agent("dqn"), 10_000, points=10)))
    text = train.lower(jax.random.split(jax.random.key(0), 3)).compile().as_text()
    stepping = [each for each in compiled.loops(text) if each.trips is None and each.launches]
    assert stepping and max(each.largest_copy for each in stepping) < 997
    swapping = jax.jit(lambda n, a, b: jax.lax.fori_loop(0, n, lambda _, pair: pair[::-1], (a, b)))
    (loop,) = compiled.loops(swapping.lower(3, *np.zeros((2, 3, 997))).compile().as_text())
    assert loop.largest_copy == 3 * 997  # so the patterns still find a copy in this XLA's text


def test_the_gpus_form_of_elimination_finds_the_published_value(as_if_on):
    mdp = envs.make("frozen-lake").mdp()
    policy = planning.solve(mdp, 0.99).policy
    as_if_on("gpu")
    v = jax.jit(lambda: evaluation.eliminate(evaluation.bellman_equations(mdp, policy, 0.99).chain))()
    assert v[0] == pytest.approx(0.542026, abs=1e-5)


@pytest.mark.slow
def test_nested_batches_of_any_size_give_each_run_its_own_result():
    env, keys = envs.make("frozen-lake"), jax.random.split(jax.random.key(0), 45)

    def run(key, step_size):
        return rljax.train(key, env, agents.QLearning(step_size=step_size, initial_value=0.5, epsilon=1.0), steps=500)[
            0
        ].q

    sizes = np.float32([0.1, 0.4, 0.9])
    together = jax.vmap(jax.vmap(run, (0, None)), (None, 0))(keys, sizes)
    for row, column in [(0, 0), (0, 44), (1, 1), (2, 43), (2, 44)]:
        np.testing.assert_array_equal(together[row, column], run(keys[column], sizes[row]))
    nearby = [run(keys[0], 0.1 + change).sum() for change in (-1e-3, 1e-3)]
    slope = jax.jacfwd(lambda size: run(keys[0], size).sum())(0.1)
    assert float(slope) == pytest.approx(float(nearby[1] - nearby[0]) / 2e-3, rel=0.02)


def test_jit_tells_every_agent_from_the_others():
    structures = [jax.tree.structure(agents.make(name)) for name in agents.BUILT_IN]
    assert all(structures.count(structure) == 1 for structure in structures)
