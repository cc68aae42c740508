import sys

import gymnasium
import jax
import numpy as np
import pytest
import references
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from rljax import MDP, UsageError, envs, planning
from rljax.envs.grids.world import WALL


@pytest.mark.parametrize(
    ("name", "identifier", "actions"),
    [
        ("cliff-walking", "CliffWalking-v1", [0, 1, 2, 3]),
        ("frozen-lake", "FrozenLake-v1", [3, 2, 1, 0]),
        ("frozen-lake-8x8", "FrozenLake8x8-v1", [3, 2, 1, 0]),
    ],
)
def test_grids_have_gymnasiums_tables(name, identifier, actions):
    env, theirs = envs.make(name), gymnasium.make(identifier)
    mdp = jax.jit(type(env).mdp)(env)
    states = np.asarray(jax.jit(planning.reachable)(mdp))
    for ours, expected in zip(
        references.dense(references.outcomes_of(mdp)), references.dense(theirs.unwrapped.P), strict=True
    ):
        assert_allclose(ours[states], expected[states][:, actions], atol=1e-6)
    assert env.time_limit == (theirs.spec.max_episode_steps or 2**31 - 1)


UNEVEN = MDP.from_arrays([[[0.2, 0.0, 0.8]], [[0.5, 0.5, 0.0]], [[0, 0, 1]]], [[1], [2], [0]], [0.25, 0.75, 0], [2])


@pytest.mark.parametrize(
    "env", [envs.gridworld(["S.C", "S..", "SHG"], slip=0.4, step_reward=-1, hole_reward=-7), envs.from_mdp(UNEVEN)]
)
def test_steps_follow_the_tables(env):
    def sample(key, state, action):
        _, (successor, reward, terminated) = env.step(key, state, action)
        return jax.nn.one_hot(successor, env.spec.num_states) * ~terminated, reward

    keys, mdp = jax.random.split(jax.random.key(0), 20_000), env.mdp()
    onward, rewards = references.dense(references.outcomes_of(mdp))
    many = jax.jit(jax.vmap(sample, (0, None, None)))
    for state in np.flatnonzero(jax.jit(planning.reachable)(mdp)):
        for action in range(env.spec.num_actions):
            successors, paid = map(np.asarray, many(keys, state, action))
            assert_allclose(successors.mean(axis=0), onward[state, action], atol=0.015)
            assert paid.mean() == pytest.approx(rewards[state, action], abs=4 * float(paid.std()) / 141 + 1e-5)
    starts = np.bincount(jax.jit(jax.vmap(env.reset))(keys)[1], minlength=env.spec.num_states) / len(keys)
    assert_allclose(starts, mdp.start, atol=0.015)


@pytest.mark.parametrize(("size", "loops"), [(3, 0.0), (8, 0.0), (15, 0.3)])
def test_random_mazes_join_every_open_cell(size, loops):
    mazes = envs.random_mazes(40, size, loops=loops)
    assert all(ndimage.label(maze.layout != WALL)[1] == 1 and "G" in "".join(maze.rows()) for maze in mazes)
    assert len({tuple(maze.rows()) for maze in mazes}) >= (2 if size == 3 else 30)
    if not loops:  # a tree has one passage fewer than it has rooms
        assert {int((maze.layout != WALL).sum()) for maze in mazes} == {2 * ((size + 1) // 2) ** 2 - 1}


def test_a_maze_is_a_pure_function_of_its_key():
    keys = jax.random.split(jax.random.key(0), 3)
    batch = jax.jit(jax.vmap(lambda key: envs.random_maze(key, 5, 9)))(keys)
    assert_array_equal(batch.moves[2], envs.random_maze(keys[2], 5, 9).moves)


@pytest.mark.parametrize(
    ("name", "identifier", "settings", "attributes"),
    [
        ("cartpole", "CartPole-v1", {}, {}),
        ("cartpole", "CartPole-v1", {"gravity": 3.0, "force": 4.0}, {"gravity": 3.0, "force_mag": 4.0}),
        ("acrobot", "Acrobot-v1", {}, {}),
        (
            "acrobot",
            "Acrobot-v1",
            {"lower_mass": 0.4, "upper_centre": 0.3},
            {"LINK_MASS_2": 0.4, "LINK_COM_POS_1": 0.3},
        ),
        ("mountain-car", "MountainCar-v0", {}, {}),
        ("mountain-car", "MountainCar-v0", {"force": 0.003}, {"force": 0.003}),
    ],
)
def test_physics_equal_gymnasiums_step_by_step(name, identifier, settings, attributes):
    env, wrapped = envs.make(name, **settings), gymnasium.make(identifier)
    theirs, step, key, ends = wrapped.unwrapped, jax.jit(type(env).step), jax.random.key(0), 0
    vars(theirs).update(attributes)
    assert env.time_limit == wrapped.spec.max_episode_steps
    obs, _ = theirs.reset(seed=0)
    for _ in range(600):
        action = int(obs[-1] > 0) * (env.spec.num_actions - 1) if theirs.np_random.random() < 0.8 else 1
        _, ours = step(env, key, np.float32(theirs.state), action)
        obs, reward, terminated, _, _ = theirs.step(action)
        assert_allclose(ours[0], obs, rtol=2e-4, atol=2e-4 if name == "acrobot" else 1e-6)
        assert (ours[1], ours[2]) == (reward, terminated)
        ends += terminated
        obs = theirs.reset()[0] if terminated else obs
    assert ends
    starts = jax.jit(jax.vmap(env.reset))(jax.random.split(key, 500))[1]
    assert_allclose(np.ptp(starts, axis=0), np.ptp([theirs.reset()[0] for _ in range(500)], axis=0), atol=0.01)


@pytest.mark.parametrize("identifier", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_imported_tables_have_the_values_of_gymnasiums_own(identifier):
    env, theirs = envs.make(f"gymnasium:{identifier}"), gymnasium.make(identifier)
    q, solution = references.optimal_q(theirs.unwrapped.P, 0.95), planning.solve(env, 0.95)
    assert_allclose(solution.q, q, atol=1e-7)
    assert solution.start_value == pytest.approx(theirs.unwrapped.initial_state_distrib @ q.max(axis=1))
    assert env.time_limit == (theirs.spec.max_episode_steps or 2**31 - 1)


def test_gymnasium_environments_that_cannot_be_compiled_are_refused():
    for identifier in ("CartPole-v1", "LunarLander-v3"):
        with pytest.raises(UsageError, match="has no transition table"):
            envs.make(f"gymnasium:{identifier}")
    with pytest.raises(UsageError, match="Did you mean"):
        envs.make("gymnasium:Taxo-v4")
    with pytest.raises(UsageError, match="TransformReward"):
        envs.from_gymnasium(gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs))


class Logged(FrozenLakeEnv):
    def step(self, action):
        return *super().step(action)[:4], {"action": action}


class Charging(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.1, *rest


class RicherGoal(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


class Steady(FrozenLakeEnv):
    def step(self, action):
        _, self.s, reward, terminated = self.P[self.s][action][:2][-1]
        return self.s, reward, terminated, False, {}


class StartsElsewhere(FrozenLakeEnv):
    def reset(self, **options):
        super().reset(**options)
        self.s = 1
        return 1, {}


@pytest.mark.parametrize(
    ("kind", "message"),
    [(Charging, "step.*-0.1"), (RicherGoal, "step.*2.0"), (Steady, "0.333"), (StartsElsewhere, "reset")],
)
def test_a_subclass_that_departs_from_its_table_is_refused(kind, message):
    with pytest.raises(UsageError, match=f"does not follow its table.*{message}"):
        envs.from_gymnasium(kind(map_name="8x8"))


def test_a_subclass_that_follows_its_table_is_read():
    assert planning.solve(envs.from_gymnasium(Logged()), 1).start_value == pytest.approx(14 / 17)


@pytest.mark.parametrize("name", ["frozen-lake", "maximization-bias", "cartpole", "acrobot", "mountain-car"])
def test_the_gymnasium_view_passes_its_checker_and_keeps_both_flags(name):
    check_env(envs.to_gymnasium(envs.make(name)), skip_render_check=True)
    view = envs.to_gymnasium(envs.make(name, time_limit=1))
    view.reset(seed=0)
    assert view.step(0)[2:4] == (False, True)


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(UsageError, match=r"pip install gymnasium$"):
        envs.make("gymnasium:Taxi-v4")
