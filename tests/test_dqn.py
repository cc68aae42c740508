import subprocess
import sys

import chex
import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rljax
from rljax import MDP, Spec, Transition, UsageError, agents, dqn, envs, networks
from rljax.compiler.xla.dense import Dense

KEY = jax.random.key(0)
TABLE, TARGET = np.array([[1.0, 2.0], [5.0, 3.0]]), np.array([[0.0, 0.0], [1.0, 4.0]])
BATCH = Transition(np.array([0, 0]), np.array([1, 0]), np.array([1.0, 0.5]), np.array([1, 1]), np.array([False, True]))
QUICK = {"hidden": (16,), "batch_size": 16, "capacity": 500, "warmup": 50, "learning_rate": 3e-3, "target_period": 50}


def look_up(table, obs):
    return jnp.asarray(table)[obs]


def test_targets_by_hand():
    assert_allclose(dqn.targets(TABLE, TABLE, look_up, BATCH, 0.9), [1 + 0.9 * 5, 0.5])
    assert_allclose(dqn.targets(TABLE, TARGET, look_up, BATCH, 0.9), [1 + 0.9 * 4, 0.5])
    assert_allclose(dqn.targets(TABLE, TARGET, look_up, BATCH, 0.9, double=True), [1 + 0.9 * 1, 0.5])


@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(50, 64, 48), (64, 4, 64), (64, 64, 2), (200, 9, 10)])
def test_the_dense_layer_equals_flaxs(batch, inputs, outputs):
    key = jax.random.key(0)
    x = jax.random.normal(key, (batch, inputs))

    def found(layer):
        params = jax.tree.map(lambda leaf: leaf + 0.1, layer.init(key, x))
        return params, jax.value_and_grad(lambda *args: jnp.sin(layer.apply(*args)).mean(), (0, 1))(params, x)

    with jax.default_matmul_precision("highest"):
        ours, theirs = jax.jit(lambda: (found(Dense(outputs, for_grad=True)), found(nn.Dense(outputs))))()
    chex.assert_trees_all_close(ours, theirs, atol=1e-6)


def test_the_gradient_reaches_only_the_chosen_actions():
    (loss, errors), gradient = jax.value_and_grad(lambda q: dqn.loss(q, q, look_up, BATCH, 0.9), has_aux=True)(TABLE)
    assert_allclose(errors, [3.5, -0.5])
    assert loss == pytest.approx((3.5**2 + 0.5**2) / 2)
    assert_allclose(gradient, [[0.5, -3.5], [0, 0]])
    huber = dqn.loss(TABLE, TABLE, look_up, BATCH, 0.9, huber=True, weights=np.array([1, 2]))[0]
    assert huber == pytest.approx((3.0 + 2 * 0.125) / 2)


class Linear(nn.Module):
    outputs: int = 1

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.outputs, use_bias=False, kernel_init=nn.initializers.zeros)(obs)


def one_state(terminated, **settings):
    return envs.from_mdp(MDP.from_outcomes([[[(1, 0, 1, terminated)]]]), **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("period", "rate", "num_envs", "train_every"), [(1, 1.0, 4, 3), (501, 1.0, 10, 7), (11, 0.25, 3, 5), (5, 1.0, 8, 2)]
)
def test_a_whole_run_equals_a_loop_whatever_the_periods(period, rate, num_envs, train_every):
    """With one state, one action and plain gradient descent, replay cannot change the result."""
    periods = {"target_period": period, "target_rate": rate, "num_envs": num_envs, "train_every": train_every}
    agent = agents.DQN(network=Linear(), optimizer=optax.sgd, learning_rate=0.05, warmup=23, discount=0.99, **periods)
    q = target = 0.0
    due = False
    for step in range(1, 1201):
        due |= step % period == 0
        if step % train_every == 0:
            if step >= 23:
                target += rate * (q - target) * due
                q += 0.05 * 2 * (1 + 0.99 * (q if period == 1 else target) - q)
            due = False
    state, metrics = rljax.train(KEY, one_state(False), agent, steps=1200)
    assert agent.values(state, 0)[0] == pytest.approx(q, rel=1e-4)
    assert metrics.steps == 1200


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"n_step": 3, "double": True, "dueling": True, "prioritised": True, "loss": "huber"}]
)
def test_probes_tell_truncation_from_termination(options):
    choice = MDP.from_outcomes([[[(1, 1, 0, False)], [(1, 0, 0.2, True)]], [[(1, 0, 1, True)], [(1, 0, 1, True)]]])
    ending, endless = (
        MDP.from_outcomes([[[(1, 1 - s, 1, ends)]] * 2 for s in (0, 1)], [0.5, 0.5]) for ends in (True, False)
    )
    probes = [envs.from_mdp(mdp, time_limit=2) for mdp in (ending, endless)] + [
        envs.from_mdp(choice.replace(start=ending.start))
    ]
    result = rljax.sweep(probes, agents.DQN(discount=0.5, **QUICK, **options), steps=6000)
    for run, expected in enumerate([np.ones((2, 2)), np.full((2, 2), 2), [[0.5, 0.2], [1, 1]]]):
        assert_allclose(result.agent(run).values(), expected, atol=0.03)
    assert (result.runs["regret"] == 0).all() and (result.runs["q_error"] < 0.03).all()


def test_epsilon_given_alone_is_constant():
    state = agents.DQN(network=Linear(2), capacity=64).init(KEY, Spec(2, obs_shape=(1,)))
    state = state.replace(params=jax.tree.map(lambda _: jnp.array([[0.0, 1.0]]), state.params))

    def share_of_worse(step, **settings):
        agent = agents.DQN(network=Linear(2), **settings)
        return 1 - jax.vmap(lambda key: agent.act(key, state, jnp.ones(1), step))(jax.random.split(KEY, 4000)).mean()

    assert_allclose([share_of_worse(step, epsilon=0.4) for step in (0, 10**6)], 0.2, atol=0.03)
    assert share_of_worse(0) > 0.45 > 0.1 > share_of_worse(10**6) > 0


@pytest.mark.slow
def test_cartpole_is_learned_saved_and_played_in_gymnasium(tmp_path):
    result = rljax.sweep(
        "cartpole", "dqn", vary={"learning_rate": [agents.DQN.learning_rate, 1e30]}, steps=40_000, out=tmp_path
    )
    alone = rljax.sweep("cartpole", "dqn", steps=40_000)
    assert result.runs["diverged"].tolist() == [False, True]
    assert result.runs["greedy_return"][0] == alone.runs["greedy_return"][0] > 150
    assert result.summary()["diverged"].tolist() == [0, 1]
    policy, env, earned = result.agent(0), gymnasium.make("CartPole-v1"), []
    for seed in range(8):
        (obs, _), over = env.reset(seed=seed), False
        while not over:
            obs, reward, *ends, _ = env.step(policy(obs))
            over = any(ends)
            earned.append(reward)
    assert sum(earned) / 8 == pytest.approx(result.runs["greedy_return"][0], rel=0.2)
    states = np.random.default_rng(0).normal(0, 0.1, (12, 4))
    script = f"import rljax; print(rljax.load({str(tmp_path)!r}).agent(0).act({states.tolist()}).tolist())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(policy.act(states).tolist())


@pytest.mark.slow
def test_a_users_network_comes_back_with_like(tmp_path):
    agent = agents.DQN(network=Linear(4), optimizer=optax.sgd(0.1), warmup=10, capacity=100)
    result = rljax.sweep("lecture-grid", agent, steps=400, exact=False, out=tmp_path)
    with pytest.raises(UsageError, match="like=agent"):
        rljax.load(tmp_path).agent(0)
    assert_array_equal(rljax.load(tmp_path).agent(0, like=agent).values(), result.agent(0).values())
    with pytest.raises(UsageError, match="different sweep"):
        rljax.sweep("lecture-grid", agent.replace(optimizer=optax.sgd(0.2)), steps=400, exact=False, out=tmp_path)


@pytest.mark.parametrize("shape", [(10, 10, 4), (84, 84, 1), (2, 5, 3)])
def test_images_get_the_convolutional_network(shape):
    state = jax.eval_shape(agents.DQN(capacity=64).init, KEY, Spec(3, obs_shape=shape, obs_dtype="uint8"))
    assert state.params["params"]["Dense_0"]["kernel"].shape == (min(3, shape[0]) * 3 * shape[2], 16)
    assert state.buffer.storage["uint8"].shape == (64, 2 * np.prod(shape))
    assert jax.eval_shape(networks.ConvNet(3).apply, state.params, jnp.zeros((7, *shape), jnp.uint8)).shape == (7, 3)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (agents.DQN(batch_size=128, capacity=100), "batch_size 128 is larger than capacity 100"),
        (agents.DQN(network=Linear(3)), r"shape \(1, 3\); it must return \[batch, 2\]"),
        (agents.DQN(optimizer=optax.sgd(0.1), learning_rate=0.1), "ignores learning_rate"),
        (agents.DQN(network=Linear(2), dueling=True), "built-in network"),
        (agents.DQN(hidden="64y64"), "such as 64x64"),
        (agents.QLearning(), "q-learning is tabular and cartpole"),
    ],
)
def test_mistakes_are_refused_before_training(agent, message):
    with pytest.raises(UsageError, match=message):
        rljax.sweep("cartpole", agent, steps=10**9)


@pytest.mark.slow
def test_learning_works_under_x64():
    with jax.enable_x64(True):
        result = rljax.sweep("lecture-grid", ["sarsa-lambda", agents.DQN(**QUICK)], steps=200, exact=False)
    assert result.agent(0).q.dtype == np.float32 and result.runs["episodes"].all()
