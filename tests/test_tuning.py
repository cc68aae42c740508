"""The race, first on made-up scores whose truth is known, and then on real runs."""

import jax
import numpy as np
import pandas as pd
import pytest

import rljax
from rljax import UsageError, search
from rljax.engine.execute.blocks import Block
from rljax.engine.tuning.race import Race, Readings

SPACE = {"step_size": search.log(0.001, 1), "epsilon": search.log(0.01, 1)}
TASK = {"env": "windy", "agent": "q-learning", "space": SPACE, "samples": 32, "steps": 40_000, "progress": False}


def raced(final, early, noise, generator, seeds=16):
    """The winner, and the share of the grid's steps that were used. The truths are `[configurations, worlds]`."""
    used = [seeds]

    def run(leg):
        truth, number = (early if leg.is_early else final)[leg.configs, :, None], len(range(seeds)[leg.seeds])
        used.append(len(truth) * number * (0.25 if leg.is_early else 0.75 if leg.carries_on else 1))
        found = truth + noise * generator.normal(size=(*truth.shape[:2], number))
        return lambda: Readings(found, found)

    return Race(np.zeros(len(final), int), final.shape[1], seeds, run).winner(True), sum(used) / len(final) / seeds


@pytest.mark.parametrize("early_sign", [1, -1], ids=["the best start fast", "the best start slowest"])
def test_the_race_finds_a_near_best_for_a_fifth_of_the_steps(early_sign):
    generator, gaps = np.random.default_rng(0), []
    for _ in range(100):
        truth = generator.normal(size=(64, 1))
        winner, share = raced(truth, early_sign * truth, 0.5, generator)
        gaps.append(truth.max() - truth[winner, 0])
        assert share <= 0.2
    assert np.mean(np.array(gaps) < 0.35) >= 0.9  # what 16 seeds of each could tell apart


def test_a_world_with_large_rewards_counts_no_more_than_another():
    truth = np.zeros((32, 3))
    truth[20], truth[25] = (1000, 0, 0), (900, 1, 1)
    assert raced(truth, truth, 0, np.random.default_rng(0))[0] == 25


@pytest.fixture(scope="module")
def tuning():
    return rljax.tune(**TASK)


def test_the_race_runs_what_the_grid_would_and_confirms_on_other_seeds(tuning):
    grid = rljax.sweep("windy", "q-learning", configs=search.sobol(SPACE, 32), seeds=16, steps=40_000, progress=False)
    finished = tuning.runs.query("status == 'finished'").merge(grid.runs, on=["step_size", "epsilon", "seed"])
    np.testing.assert_allclose(finished["value"], finished["score"], 1e-6)
    assert len(finished) > 32 and set(tuning.runs["status"]) == {"finished", "stopped"}
    assert set(tuning.runs.query("status == 'stopped'")["steps"]) == {10_000}
    assert tuning.steps_used == tuning.runs["steps"].sum() + 16 * 40_000 <= grid.runs["steps"].sum() / 5
    ranked = grid.summary("score")
    assert ranked["tied_with_best"][ranked["step_size"] == tuning.best["step_size"]].item()
    again = rljax.sweep("windy", "q-learning", configs=[tuning.best], seeds=range(16, 32), steps=40_000, progress=False)
    pd.testing.assert_frame_equal(tuning.confirmation.runs, again.runs)
    assert tuning.score.low < tuning.score.estimate == pytest.approx(again.runs["score"].mean())


def test_an_interrupted_race_resumes_exactly(tuning, tmp_path, monkeypatch):
    advance, trained, stops = Block.advance, [], [3, 7]

    def interrupted(block, scored):
        trained.append(block.workload.group.num_runs)
        if len(trained) in stops:
            raise KeyboardInterrupt
        advance(block, scored)

    monkeypatch.setattr(Block, "advance", interrupted)
    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            rljax.tune(**TASK, out=tmp_path)
    rljax.tune(**TASK, out=tmp_path)
    trained.clear()
    for found in (rljax.tune(**TASK, out=tmp_path), rljax.load(tmp_path)):
        pd.testing.assert_frame_equal(found.runs, tuning.runs)
        assert (found.best, found.score, found.table()) == (tuning.best, tuning.score, tuning.table())
    assert not trained and (tmp_path / "race.png").exists() and not (tmp_path / "checkpoints").exists()
    with pytest.raises(UsageError, match="different sweep"):
        rljax.tune(**TASK | {"samples": 16}, out=tmp_path)
    with pytest.raises(UsageError, match="different sweep"):
        rljax.sweep("windy", "q-learning", steps=8000, out=tmp_path)


@pytest.mark.slow
def test_a_run_that_diverges_has_failed_and_cannot_win():
    class Explosive(rljax.agents.QLearning):
        def step_size_at(self, step):
            return 8 * self.step_size

    found = rljax.tune(
        ["windy", "maze"], Explosive(), {"step_size": [0.05, 1.0]}, samples=4, steps=8000, progress=False
    )
    assert found.best == {"step_size": 0.05} and found.configs["status"].tolist() == ["won", "failed"]


@pytest.mark.slow
def test_networks_race_too():
    agent = rljax.agents.PQN(hidden=(16,), num_envs=4, rollout=8)
    found = rljax.tune("cartpole", agent, {"learning_rate": search.log(1e-7, 1e-2)}, samples=16, seeds=4, steps=20_000)
    assert found.best["learning_rate"] > 1e-4 and found.metric == "greedy_return" and found.score.low > 30


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"space": {"env.slip": search.linear(0, 1)}}, "easiest world"),
        ({"space": {"discount": search.linear(0, 1)}, "metric": "regret"}, "at each discount"),
        ({"space": {"stepsize": [0.1]}}, "step_size"),
        ({"metric": "scor"}, "score"),
        ({"steps": None}, "steps or episodes"),
    ],
)
def test_a_race_that_would_mislead_is_refused(change, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        rljax.tune(**TASK | change, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_interval_allows_for_a_failure_that_the_fresh_seeds_missed():
    class Unlucky(rljax.Env):
        """One run in twenty earns nothing."""

        spec = rljax.Spec(num_actions=1, num_states=1, obs_dtype="int32")

        def reset(self, key):
            return jax.random.bernoulli(key, 0.95), 0

        def step(self, key, lucky, action):
            return lucky, (0, lucky * 1.0, False)

    world, space = Unlucky(), {"step_size": search.linear(0, 1)}
    found = rljax.tune(world, "sarsa", space, samples=2, steps=10, seeds=range(0, 16), progress=False)
    assert found.score.estimate == 1 and found.runs["value"].min() == 0 and found.score.low < 0.95
