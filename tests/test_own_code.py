"""A user's own agents, worlds and networks: what they get wrong is named, and what they may expect works."""

import sys
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rljax
from rljax import UsageError, agents, envs, settings
from rljax.engine.plan.design import Options, make_design

KEY = jax.random.key(0)


class Ring(rljax.Env):
    size: int = 8

    @property
    def spec(self):
        return rljax.Spec(num_actions=2, num_states=8, obs_dtype="int32")

    def reset(self, key):
        return 0, 0

    def step(self, key, state, action):
        state = (state + 1) % self.size
        return state, (state, 1.0 * action, False)

    def mdp(self):
        return None


def ring(**methods):
    return type("Ring", (Ring,), methods)()


def learner(**methods):
    return type("Learner", (agents.QLearning,), methods)()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14")
def test_a_field_may_be_annotated_with_a_name_that_is_not_defined_yet():
    class Mine(agents.QLearning):
        bonus: Later = 0.5  # noqa: F821

    result = rljax.sweep("lecture-grid", Mine(), vary={"bonus": [1.0, 2.0]}, steps=100, progress=False)
    assert list(result.runs["bonus"]) == [1.0, 2.0]


def reporting(numbers):
    return learner(update=lambda self, key, state, t, step: (state, numbers))


@pytest.mark.slow
def test_a_state_out_of_range_is_named_at_once():
    with pytest.raises(UsageError, match=r"Ring\(size=9\) gave the observation 8; .* 0 to 7"):
        rljax.sweep(Ring(), "q-learning", vary={"env.size": [8, 9]}, seeds=4, steps=2_000_000_000)


@pytest.mark.parametrize("by_kernel", [True, False])
def test_a_run_that_goes_out_of_range_spoils_only_itself(by_kernel):
    agent = type("Learner", (agents.QLearning,), {"has_network": not by_kernel})()
    train = jax.jit(jax.vmap(lambda size: rljax.train(KEY, Ring(size=size), agent, 100)))
    (sound, _), (mixed, metrics) = train(np.array([8, 8, 8])), train(np.array([8, 12, 8]))
    assert_array_equal(mixed.q[::2], sound.q[::2])
    assert np.isnan(metrics.mean_reward).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("env", "agent", "message"),
    [
        (Ring(), learner(act=lambda *_: 0.9), "an action that is not a whole number"),
        (Ring(), learner(act=lambda *_: -1), "the action -1; in Ring they are whole numbers from 0 to 1"),
        (
            Ring(),
            learner(act=lambda *_: jnp.zeros(2, int)),
            r"an action from Learner must be one number, not of shape \(2,\)",
        ),
        (envs.make("maximization-bias"), learner(act=lambda *_: 5), "an action that its state lacks"),
        (ring(reset=lambda *_: 0), learner(), r"reset must return \(state, observation\)"),
        (ring(reset=lambda *_: (0, 0.5)), learner(), "an observation that is not a whole number"),
        (ring(step=lambda *_: (0, 0, 1.0, False)), learner(), "step must return"),
        (ring(step=lambda *_: (jnp.zeros(2), (0, 1.0, False))), learner(), r"has shape \(2,\), but reset gave \(\)"),
        (ring(step=lambda *_: (0, (0, jnp.ones(1), False))), learner(), "the reward from Ring must be one number"),
        (Ring(), learner(update=lambda self, key, state, t, step: state), "update must return"),
        (
            Ring(),
            learner(init=lambda *_: agents.QTable(jnp.zeros((8, 2), int))),
            "q in .* is float32, but init gave int32",
        ),
        (Ring(), reporting({"errors": jnp.ones(3)}), "the reported 'errors' from Learner must be one number"),
        (Ring(), reporting({"value_error": 1.0}), "may not report 'value_error'"),
    ],
)
def test_a_mistake_is_named_in_one_line(env, agent, message):
    with pytest.raises(UsageError, match=message) as refusal:
        rljax.train(KEY, env, agent, 10)
    assert "\n" not in str(refusal.value)


def test_a_state_that_begins_as_0_can_go_on_to_a_fraction():
    env = ring(step=lambda self, key, state, action: (state + 0.25, (0, state + 0.25, False)))
    assert rljax.train(KEY, env, agents.QLearning(), 10)[1].curves["reward"].tolist() == list(np.arange(1, 11) / 4)


def test_a_subclass_sets_defaults_and_keeps_their_checks():
    class Bold(agents.QLearning):
        step_size = 0.9
        epsilon: float = 0.5

    assert (Bold().step_size, Bold().epsilon, Bold(step_size=0.2).step_size, agents.QLearning().step_size) == (
        0.9,
        0.5,
        0.2,
        0.1,
    )
    with pytest.raises(UsageError, match="epsilon must be a number from 0 to 1"):
        settings.configure(Bold(), {"epsilon": 2})
    with pytest.raises(UsageError, match="named 'kind'"):
        type("Kindly", (agents.QLearning,), {"kind": 1, "__annotations__": {"kind": int}})


class Counts(NamedTuple):
    q: jax.Array
    visits: jax.Array


class Counting(agents.TabularControl):
    def init(self, key, spec):
        return Counts(jnp.zeros((spec.num_states, spec.num_actions)), jnp.zeros(spec.num_states, int))

    def update(self, key, state, t, step):
        return state._replace(visits=state.visits.at[t.obs].add(1)), {"states": len(state.visits), "scale": SCALE}


SCALE = 1.0


@pytest.mark.slow
def test_a_users_tabular_agent_gets_a_kernel_the_true_size_and_its_whole_state(monkeypatch):
    result = rljax.sweep("four-rooms", Counting(), steps=100, exact=False)
    assert result.record["paths"] == ["kernel"]
    assert result.agent(0).visits.sum() == 100 and (result.curves["states"] == 169).all()
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert (rljax.sweep("four-rooms", Counting(), steps=100, exact=False).curves["scale"] == 2).all()


def test_poisson_works_on_the_loops_keys():
    env = ring(step=lambda self, key, state, action: (0, (0, jax.random.poisson(key, 3.0), False)))
    assert rljax.train(KEY, env, agents.QLearning(), 4000)[1].mean_reward == pytest.approx(3, abs=0.1)


@pytest.mark.slow
def test_what_the_kernel_lacks_goes_through_xla_and_is_said():
    env = ring(step=lambda self, key, state, action: (0, (0, jnp.sort(jax.random.uniform(key, (3,)))[0], False)))
    with pytest.warns(UserWarning, match="QLearning in Ring goes through XLA"):
        result = rljax.sweep(env, "q-learning", seeds=3, steps=4000, eval_episodes=0)
    assert_allclose(result.runs["mean_reward"], 1 / 4, atol=0.02)
    assert result.record["paths"][0].startswith("XLA, as it uses sort")


def test_tables_that_do_not_describe_a_world_give_no_exact_scores():
    class Charging(envs.Gridworld):
        def step(self, key, state, action):
            state, (obs, reward, terminated) = super().step(key, state, action)
            return state, (obs, reward - 1, terminated)

    assert not Ring().is_finite and not Charging.from_cells([[5, 1]]).is_finite and envs.make("maze").is_finite
    with pytest.raises(UsageError, match="spec's 8 states"):
        rljax.sweep(ring(mdp=lambda self: envs.make("maze").mdp()), "sarsa", steps=10)


class Scaled(nn.Module):
    @nn.compact
    def __call__(self, obs):
        scale = self.variable("constants", "scale", lambda: jnp.float32(2))
        return scale.value * nn.Dense(2)(obs) + (jax.config.jax_default_matmul_precision == "highest") * 1000


@pytest.mark.slow
def test_dqn_trains_only_params_follows_an_injected_rate_and_obeys_the_callers_precision():
    options = {"network": Scaled(), "capacity": 64, "warmup": 40, "learning_rate_end": 0, "learning_rate_steps": 30}
    frozen = agents.DQN(optimizer=optax.inject_hyperparams(optax.adam), **options)
    with jax.default_matmul_precision("highest"):
        result = rljax.sweep("cartpole", frozen, vary={"learning_rate_end": [0, 0.01]}, steps=200, eval_episodes=0)
        assert result.curves["loss"][0, -1] > 50
    assert result.runs["untrained"].tolist() == [True, False]
    assert result.agent(1).params["constants"]["scale"] == 2


def test_settings_as_people_give_them():
    options = Options(10, None, None, True, False, None, True)
    assert make_design("maze", "sarsa", {"epsilon": np.array(0.5)}, None, np.array(2), options).labels["epsilon"] == [
        0.5
    ]
    many = make_design("maze", [agents.Sarsa(epsilon=k / 8000) for k in range(8000)], None, None, 1, options)
    assert many.labels["agent"][4000] == "sarsa(epsilon=0.5)"
    with pytest.raises(UsageError, match="write 64x64"):
        make_design("cartpole", "dqn", {"hidden": [64, 64]}, None, 1, options)
    with pytest.raises(UsageError, match=r"env\.size shapes the world"):
        make_design("random-maze", "sarsa", {"env.size": [5]}, None, 1, options)
    assert rljax.settings is settings and rljax.__version__[0].isdecimal()


@pytest.mark.slow
def test_grad_of_train_is_refused_and_forward_mode_works():
    def learned(step_size, agent=agents.SarsaLambda):
        return rljax.train(KEY, Ring(), agent(step_size=step_size, epsilon=1.0), 100)[0].q.sum()

    with pytest.raises(UsageError, match="jacfwd"):
        jax.grad(learned)(0.1)
    assert_allclose(jax.jacfwd(learned)(0.1), (learned(0.101) - learned(0.099)) / 0.002, rtol=0.01)
