"""Each learner against the lecture's example, or against its definition as a plain loop."""

import itertools

import jax
import numpy as np
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal

import rljax
from rljax import MDP, Spec, UsageError, agents, envs, planning, recorded
from rljax.recorded import Episode

UP, RIGHT = 0, 1
LECTURE = [
    Episode([3, 0, 1, 2], [UP, RIGHT, RIGHT], [0, 0, 10]),
    Episode([3, 4, 5], [RIGHT, RIGHT], [0, -10]),
    Episode([3, 4, 1, 2], [RIGHT, UP, RIGHT], [0, 0, 10]),
]
SPEC, RATES = Spec(num_actions=2, num_states=5), {"step_size": 0.3, "discount": 0.9, "initial_value": 0.5}
ALPHA, GAMMA = 0.3, 0.9


@pytest.mark.parametrize(("name", "after_the_repeat"), [("sarsa", -2.25), ("q-learning", 1.0125)])
def test_the_lectures_example(name, after_the_repeat):
    agent, spec = agents.make(name, step_size=0.5, discount=0.9), envs.make("lecture-grid").spec
    state, expected = recorded.learn(agent, spec, LECTURE), np.zeros((6, 4))
    expected[1, RIGHT], expected[4, RIGHT], expected[4, UP] = 7.5, -5, 2.25
    assert_allclose(state.q, expected, rtol=1e-6)
    assert recorded.learn(agent, spec, LECTURE[1:2], state).q[3, RIGHT] == pytest.approx(after_the_repeat)


def random_episodes():
    """They end in both ways; some are shorter than n, and some longer than the traces' slots."""
    generator = np.random.default_rng(0)
    return [
        Episode(generator.integers(5, size=n + 1), generator.integers(2, size=n + 1), generator.normal(size=n), ends)
        for n, ends in [(7, True), (2, False), (1, True), (70, False), (3, True), (45, True), (6, False)]
    ]


def learned(name, **settings):
    return recorded.learn(agents.make(name, **RATES, **settings), SPEC, random_episodes())


def returns_of(episode, last_value):
    tail = 0 if episode.terminated else last_value
    return list(itertools.accumulate(episode.rewards[::-1], lambda later, r: r + GAMMA * later, initial=tail))[:0:-1]


@pytest.mark.parametrize("n", [1, 3, 9])
def test_n_step_sarsa_equals_a_loop(n):
    q = np.full((5, 2), 0.5)
    for states, actions, rewards, terminated in random_episodes():
        for t in range(len(rewards)):
            end = min(t + n, len(rewards))
            target = sum(GAMMA ** (k - t) * rewards[k] for k in range(t, end))
            if end < len(rewards) or not terminated:
                target += GAMMA ** (end - t) * q[states[end], actions[end]]
            q[states[t], actions[t]] += ALPHA * (target - q[states[t], actions[t]])
    assert_allclose(learned("n-step-sarsa", n_step=n).q, q, atol=1e-5)


@pytest.mark.parametrize("decay", [0.0, 0.7, 1.0])
@pytest.mark.parametrize(("name", "replacing"), [("td", False), ("sarsa-lambda", False), ("sarsa-lambda", True)])
def test_traces_equal_a_loop(name, replacing, decay):
    table = np.full(5 if name == "td" else (5, 2), 0.5)
    for states, actions, rewards, terminated in random_episodes():
        trace, places = np.zeros_like(table), states if name == "td" else list(zip(states, actions, strict=True))
        for t, reward in enumerate(rewards):
            error = (
                reward
                - table[places[t]]
                + (0 if terminated and t == len(rewards) - 1 else GAMMA * table[places[t + 1]])
            )
            trace[places[t]] = 1 if replacing else trace[places[t]] + 1
            table += ALPHA * error * trace
            trace *= GAMMA * decay
    state = learned(name, trace_decay=decay, **({} if name == "td" else {"replacing": replacing}))
    assert_allclose(state.v if name == "td" else state.q, table, atol=2e-5)


def softmax(preferences):
    return np.exp(preferences) / np.exp(preferences).sum(axis=-1, keepdims=True)


def test_monte_carlo_and_reinforce_equal_a_loop():
    v, preferences = np.full(5, 0.5), np.zeros((5, 2))
    for episode in random_episodes():
        baseline, policy = v.copy(), softmax(preferences)
        for t, later in enumerate(returns_of(episode, v[episode.states[-1]])):
            s, a = episode.states[t], episode.actions[t]
            v[s] += ALPHA * (later - v[s])
            preferences[s] += ALPHA * GAMMA**t * (later - baseline[s]) * (np.eye(2)[a] - policy[s])
    assert_allclose(learned("monte-carlo").v, v, atol=1e-5)
    assert_allclose(learned("reinforce", value_step_size=ALPHA).preferences, preferences, atol=1e-5)


def test_monte_carlo_learns_nothing_from_an_episode_that_is_not_over():
    state, metrics = rljax.train(jax.random.key(0), envs.make("maze"), agents.MonteCarlo(), steps=15)
    assert not np.asarray(state.v).any()
    assert metrics.episodes == 0 and np.isnan(metrics.mean_return)


def test_actor_critic_equals_a_loop():
    v, preferences = np.full(5, 0.5), np.zeros((5, 2))
    for states, actions, rewards, terminated in random_episodes():
        for t, reward in enumerate(rewards):
            s = states[t]
            error = reward - v[s] + (0 if terminated and t == len(rewards) - 1 else GAMMA * v[states[t + 1]])
            preferences[s] += ALPHA * error * (np.eye(2)[actions[t]] - softmax(preferences[s]))
            v[s] += 0.1 * error
    assert_allclose(learned("actor-critic").preferences, preferences, atol=1e-5)


def test_the_mean_reinforce_update_is_the_policy_gradient():
    mdp = MDP.from_arrays(
        [[[0.3, 0.5, 0.2], [0, 0.4, 0.6]], [[0.5, 0, 0.5], [0, 0.7, 0.3]], [[0, 0, 1]] * 2],
        [[1, -1], [0, 2], [0, 0]],
        terminal=[2],
    )
    table, gradient = references.outcomes_of(mdp), np.zeros((3, 2))
    for place in np.ndindex(3, 2):
        change = np.zeros((3, 2))
        change[place] = 1e-5
        up, down = (references.policy_values(table, softmax(sign * change), GAMMA)[0] for sign in (1, -1))
        gradient[place] = (up - down) / 2e-5
    env, agent = envs.from_mdp(mdp), agents.Reinforce(step_size=1.0, discount=GAMMA, initial_value=1.0)
    updates = jax.jit(jax.vmap(lambda key: rljax.train(key, env, agent, episodes=1)[0].preferences))
    assert_allclose(np.mean(updates(jax.random.split(jax.random.key(0), 40_000)), axis=0), gradient, atol=0.02)
    assert np.abs(gradient).max() > 0.3


@pytest.mark.parametrize(
    ("simple", "general"),
    [
        (agents.Sarsa(), agents.SarsaLambda(trace_decay=0.0)),
        (agents.Sarsa(), agents.NStepSarsa(n_step=1)),
        (agents.QLearning(), agents.DynaQ(planning_steps=0)),
        (agents.TD(), agents.TD(trace_decay=0.0)),
    ],
    ids=lambda agent: agent.name,
)
def test_the_simplest_case_of_each_is_the_one_step_learner(simple, general):
    env = envs.make("cliff-walking", slip=0.1, time_limit=50)
    first, second = (
        agent.learned(rljax.train(jax.random.key(0), env, agent, steps=3000)[0]) for agent in (simple, general)
    )
    assert_allclose(jax.tree.leaves(first)[0], jax.tree.leaves(second)[0], rtol=1e-5)


@pytest.mark.slow
def test_dynas_model_of_a_stochastic_world_can_be_solved():
    env = envs.make("frozen-lake")
    state, _ = rljax.train(jax.random.key(0), env, agents.DynaQ(epsilon=0.6, step_size=0.02), steps=600_000)
    assert planning.solve(state.model.mdp(), 0.99).start_value == pytest.approx(0.542026, abs=0.03)
    assert state.q[0].max() == pytest.approx(0.542026, abs=0.08)


def test_sarsa_takes_the_action_of_its_target():
    agent, key = agents.Sarsa(epsilon=1.0), jax.random.key(0)

    def chosen_and_taken(key):
        state = agent.init(key, SPEC).replace(memory=np.tile(np.float32([0, 1]), (5, 1)))
        state, _ = agent.replace(step_size=1.0, discount=1.0).update(key, state, rljax.Transition(0, 0, 0.0, 1), 0)
        return state.q[0, 0], agent.act(jax.random.fold_in(key, 1), state, 1, 1)

    chosen, taken = jax.jit(jax.vmap(chosen_and_taken))(jax.random.split(key, 40))
    assert_array_equal(chosen, taken)
    assert set(taken.tolist()) == {0, 1}


def test_schedules_and_softmax_reach_the_learner():
    q = np.array([0.0, 1.0])
    agent = agents.QLearning(epsilon=1.0, epsilon_end=0.0, epsilon_steps=10, step_size_end=0.0, step_size_steps=2)
    assert_allclose([agent.explore_probs(q, step)[0] for step in (0, 5, 20)], [0.5, 0.25, 0])
    assert_allclose(agents.Sarsa(temperature=0.5).explore_probs(q, 0), softmax(2 * q), rtol=1e-6)
    state = recorded.learn(agent, SPEC, [Episode([0, 1, 2, 3], [0, 0, 0], [1, 1, 1])])
    assert_allclose(state.q[:3, 0], [0.1, 0.05, 0])


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (Episode([0, 1], [0, 1], [1, 1]), "2 states"),
        (Episode([0, 9], [0], [1]), "states of episode 0"),
        (Episode([0, 1], [0], [np.nan]), "finite"),
        (Episode([0, 1], [0], [1], terminated=False), "2 actions"),
    ],
)
def test_bad_recordings_are_refused(episode, message):
    with pytest.raises(UsageError, match=message):
        recorded.learn(agents.Sarsa(), SPEC, [episode])
