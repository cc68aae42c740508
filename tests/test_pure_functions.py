"""One contract for all the pure functions: they can be differentiated both ways, and work at every precision."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from bench import compiled, updates
from rljax import (
    MDP,
    Transition,
    UsageError,
    distributional,
    dqn,
    models,
    monte_carlo,
    n_step,
    networks,
    planning,
    policies,
    policy_gradient,
    replay,
    returns,
    schedules,
    td,
    traces,
)

KEY = jax.random.key(0)
TABLE = np.array([[0.5, -1.25], [2.0, 0.75], [-0.5, 1.5]])
MODEL = MDP.from_arrays(np.random.default_rng(0).dirichlet(np.ones(3), (3, 2)), TABLE)
ACTIONS = np.array([1, 0, 1])


def step(q):
    return Transition(0, 1, q[2, 0], 1)


def episode(update, table, q):
    """Long enough for a trace to begin a second round."""

    def one(table, time):
        return update(table, Transition(time % 3, time % 2, q[time % 3, 1], (time + 1) % 3, time % 20 == 19)), None

    return jax.lax.scan(one, table, jnp.arange(40))[0].table


def batch(q):
    return Transition(np.arange(3), ACTIONS, q[:, 0], np.array([1, 2, 0]), np.array([False, True, False]))


def look_up(table, obs):
    return jnp.asarray(table)[obs]


def network(module, obs):
    return module.apply(module.init(KEY, jnp.zeros(obs.shape)), obs)


def learned_model():
    return models.Model.empty(3, 2, 2).observe(Transition(0, 1, 1.0, 1)).observe(Transition(1, 0, 2.0, 2))


def replayed(q, rate):
    return replay.sample(KEY, replay.add(replay.init(q[0], 8), q), 4) * rate


def dqn_step(q, rate):
    return dqn.update(TABLE.astype(q.dtype), -TABLE, optax.sgd(0.1).init(q), look_up, optax.sgd(0.1), batch(q), rate)[0]


Episodic, Traced = monte_carlo.EpisodicTable.of, traces.TracedTable.of
FUNCTIONS = {
    "td0": lambda q, r: td.td0_update(q[:, 0], step(q), r, r),
    "sarsa": lambda q, r: td.sarsa_update(q, step(q), 1, r, r),
    "q-learning": lambda q, r: td.q_learning_update(q, step(q), r, r),
    "expected-sarsa": lambda q, r: td.expected_sarsa_update(q, step(q), policies.softmax_probs(q[1]), r, r),
    "double-q": lambda q, r: td.double_q_update(jnp.stack([q, -q], axis=1), step(q), 1, r, r),
    "n-step": lambda q, r: n_step.sarsa_update(q, batch(q)._replace(terminated=False), 0, r, r),
    "td-lambda": lambda q, r: episode(lambda v, t: traces.td_lambda_update(v, t, r / 4, r, r), Traced(q[:, 0]), q),
    "sarsa-lambda": lambda q, r: episode(lambda v, t: traces.sarsa_lambda_update(v, t, 0, r / 4, r, r), Traced(q), q),
    "monte-carlo": lambda q, r: episode(lambda v, t: monte_carlo.update(v, t, r / 4, r), Episodic(q[:, 0]), q),
    "reinforce": lambda q, r: episode(
        lambda p, t: policy_gradient.reinforce_update(p, Episodic(q[:, 1]), t, r / 16, r), Episodic(q), q
    ),
    "actor-critic": lambda q, r: policy_gradient.actor_critic_update(q, q[:, 0], step(q), r, r, r)[0],
    "planning by a model": lambda q, r: models.plan(KEY, q, learned_model(), 3, r, r),
    "returns": lambda q, r: returns.discounted_returns(q.ravel(), r, bootstrap=q[0, 0]),
    "lambda-returns": lambda q, r: returns.lambda_returns(q, q[::-1], r, r, truncated=ACTIONS == 0),
    "gae": lambda q, r: returns.gae(q, -q, q[::-1], r, r, ACTIONS == 0),
    "ppo": lambda q, r: policy_gradient.ppo_loss(q / 4, q[::-1] / 8, q, r / 4),
    "softmax terms": lambda q, r: sum(policy_gradient.softmax_terms(q * r, ACTIONS)),
    "categorical": lambda q, r: distributional.categorical_target(np.array([-2.1, 3.3]), q, q[:, 0] / 2, r),
    "quantiles": lambda q, r: distributional.quantile_loss(q, distributional.quantile_target(q[::-1], 0.3, r)),
    "softmax": policies.softmax_probs,
    "epsilon-greedy": lambda q, r: policies.v_from_q(q, policies.epsilon_greedy_probs(q, r)),
    "schedules": lambda q, r: jnp.stack(
        [
            schedules.linear(3, q[1, 0], r, 8),
            schedules.exponential(3, q[1, 0], r, 8),
            schedules.inverse_time(3, r, q[1, 0]),
        ]
    ),
    "backups": lambda q, r: (
        planning.bellman_optimality(MODEL, q[:, 0], r) + planning.bellman_expectation(MODEL, q[:, 1], ACTIONS, r)
    ),
    "policy evaluation": lambda q, r: planning.policy_evaluation(MODEL, policies.softmax_probs(q), r).v,
    "replay": replayed,
    "dqn loss": lambda q, r: dqn.loss(q, TABLE, look_up, batch(q), r, huber=True)[0],
    "dqn update": dqn_step,
    "mlp": lambda q, r: network(networks.MLP(2, (64, 64), dueling=True), q * r),
    "convnet": lambda q, r: network(networks.ConvNet(2, (16,)), jnp.tile(q * r, (2, 2))[None, ..., None]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_equal_finite_differences_under_x64(name):
    directions = np.random.default_rng(1).normal(size=(3, 2)), 0.7

    def along(distance):
        result = FUNCTIONS[name](TABLE + distance * directions[0], 0.75 + distance * directions[1])
        return jnp.sin(result + jnp.arange(result.size).reshape(result.shape)).sum()

    size, tolerance = (1e-3, 0.02) if name in ("mlp", "convnet") else (1e-6, 1e-6)  # networks stay in float32
    with jax.enable_x64(True):
        value_and_slope = jax.jit(jax.value_and_grad(along))
        expected = (value_and_slope(size)[0] - value_and_slope(-size)[0]) / (2 * size)
        assert abs(expected) > 1e-3
        assert_allclose([value_and_slope(0.0)[1], jax.jit(jax.jacfwd(along))(0.0)], expected, rtol=tolerance)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_half_precision_rounds_only_the_result(name):
    function = jax.jit(
        lambda: [FUNCTIONS[name](jnp.asarray(TABLE, dtype), 0.99) for dtype in ("float32", "bfloat16", "float16")]
    )
    exact, *halves = (np.asarray(result, float) for result in function())
    for found, last_bit in zip(halves, (2**-7, 2**-10), strict=True):
        assert_allclose(found, exact, atol=2 * last_bit * np.abs(exact).max())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_keeps_masks_and_long_sums(dtype):
    q = jnp.array([1, -np.inf, 0, -np.inf], dtype)
    actions = jax.vmap(lambda key: policies.epsilon_greedy(key, q, 1.0))(jax.random.split(KEY, 100))
    assert set(actions.tolist()) == {0, 2} and policies.epsilon_greedy_probs(q, 1.0).tolist() == [0.5, 0, 0.5, 0]
    assert returns.discounted_return(jnp.ones(500, dtype), 0.99) == pytest.approx(100 * (1 - 0.99**500), rel=1e-5)


def test_a_missing_action_leaves_the_temperatures_gradient_finite():
    slope = jax.grad(lambda temperature: policies.softmax_probs(jnp.array([1, 0, -jnp.inf]), temperature)[0])(1.0)
    assert slope == pytest.approx(-np.e / (1 + np.e) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [planning.value_iteration, planning.policy_iteration])
def test_the_iterations_go_forward_and_refuse_grad(solver):
    def value(discount):
        return solver(MDP.from_outcomes([[[(1, 0, 1, False)]]]), discount=discount).start_value

    assert jax.jacfwd(value)(0.5) == pytest.approx(4, rel=1e-3)
    with pytest.raises(UsageError, match="jacfwd"):
        jax.grad(value)(0.5)


@pytest.mark.parametrize("runs", [(), (3,)], ids=["alone", "batched"])
@pytest.mark.parametrize("name", updates.cases(5000))
def test_xla_copies_no_large_table_at_each_update(name, runs):
    table, update = updates.cases(5000)[name]
    table = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*runs, *leaf.shape)), table)
    update, steps = jax.vmap(update) if runs else update, updates.transitions(7, 3)
    steps = jax.tree.map(lambda leaf: leaf if runs else leaf[:, 0], steps)
    program = jax.jit(lambda *given: jax.lax.scan(lambda table, t: (update(table, t), None), *given)[0])
    loops = compiled.loops(program.lower(table, steps).compile().as_text())
    (stepping,) = [loop for loop in loops if loop.trips == 7]
    assert stepping.largest_own_copy < 5000


@pytest.mark.parametrize("name", ["td_lambda", "sarsa_lambda", "monte_carlo", "reinforce"])
def test_a_plain_array_is_told_how_to_become_a_table_with_traces(name):
    plain = jnp.zeros((3, 4))
    with pytest.raises(UsageError, match=r"make one with rljax\.\w+\.\w+Table\.of"):
        updates.cases()[name][1]((plain, plain) if name == "reinforce" else plain, Transition(0, 0, 1.0, 1, False))


def test_an_empty_model_teaches_nothing():
    assert (models.plan(KEY, jnp.ones((3, 2)), models.Model.empty(3, 2, 1), 5, 0.5, 0.9) == 1).all()


def test_a_buffer_that_is_closed_over_can_be_sampled():
    buffer = replay.add(replay.init(0.0, 8, prioritised=True), jnp.full(4, 7.0))
    drawn = jax.jit(lambda key: (replay.sample(key, buffer, 2), replay.sample_prioritised(key, buffer, 2)[0]))(KEY)
    assert np.array_equal(drawn, np.full((2, 2), 7))


@pytest.mark.parametrize("name", ["sarsa-lambda", "reinforce"])
def test_tables_with_traces_can_be_sharded(name):
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "runs"), jax.sharding.PartitionSpec("runs")
    sharded = jax.shard_map(lambda q: FUNCTIONS[name](q, 0.75), mesh=mesh, in_specs=rows, out_specs=rows)
    assert_allclose(jax.jit(sharded)(TABLE), FUNCTIONS[name](jnp.asarray(TABLE), 0.75), rtol=1e-5)
