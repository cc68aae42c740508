"""A folder that grows, results that are joined, and trained agents that start a sweep."""

import itertools
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rljax
from rljax import UsageError, agents, envs
from rljax.engine.execute.blocks import Block

QUIET = {"progress": False}
SMALL = {"env": "windy", "agent": "q-learning", "seeds": 3, "steps": 1000, **QUIET}


@pytest.fixture
def steps_trained(monkeypatch):
    counted, advance = [], Block.advance

    def counting(block, scored):
        before = block.progress()[1]
        advance(block, scored)
        counted.append(block.progress()[1] - before)

    monkeypatch.setattr(Block, "advance", counting)
    return counted


def assert_same(found, wanted, tolerance=0.0):
    pd.testing.assert_frame_equal(found.runs, wanted.runs, rtol=tolerance, atol=0)
    assert found.curves.keys() == wanted.curves.keys()
    for name, curve in wanted.curves.items():
        np.testing.assert_allclose(found.curves[name], curve, tolerance)


@pytest.mark.slow
def test_more_seeds_values_agents_and_worlds_train_only_what_is_missing(tmp_path, steps_trained):
    small, large = envs.gridworld("S..\n..G"), envs.gridworld("S...\n...G")  # they share a batch, padded
    rljax.sweep(small, "q-learning", seeds=[4, 1], steps=1000, out=tmp_path, **QUIET)
    steps_trained.clear()
    larger = {"vary": {"step_size": [0.5, 0.1]}, "seeds": 5, "steps": 1000, **QUIET}
    grown = rljax.sweep([large, small], ["sarsa", "q-learning"], out=tmp_path, **larger)
    assert sum(steps_trained) == (40 - 2) * 1000
    fresh = rljax.sweep([large, small], ["sarsa", "q-learning"], **larger)
    for found in (grown, rljax.load(tmp_path)):
        assert_same(found, fresh)
        assert all(np.array_equal(found.agent(run).q, fresh.agent(run).q) for run in (0, 35, 36, 39))
    assert len(pd.read_csv(tmp_path / "runs.csv")) == 40
    assert not [name for name in os.listdir(tmp_path) if "earlier" in name or "partial" in name]


def test_more_steps_carry_on_from_the_kept_state(tmp_path, steps_trained):
    options = {**SMALL, "keep_state": True, "regret_curve": True}
    rljax.sweep(**options, out=tmp_path)
    steps_trained.clear()
    grown = rljax.sweep(**options | {"steps": 3000, "seeds": 4}, out=tmp_path)
    assert sum(steps_trained) == 3 * 2000 + 3000
    assert_same(grown, rljax.sweep(**options | {"steps": 3000, "seeds": 4}), 1e-6)
    with pytest.raises(UsageError, match="an eighth more"):
        rljax.sweep(**options | {"steps": 3300, "seeds": 4}, out=tmp_path)
    grown, fresh = (rljax.sweep(**options | {"steps": 4700, "seeds": 4}, out=out) for out in (tmp_path, None))
    pd.testing.assert_frame_equal(grown.runs, fresh.runs, rtol=1e-6, atol=0)
    np.testing.assert_array_equal(grown.curves["return"][:, 65:], fresh.curves["return"][:, 65:])
    np.testing.assert_allclose(grown.curves["reward"], -1, 1e-6)
    assert np.abs(grown.curves["episodes"].cumsum(axis=1) - fresh.curves["episodes"].cumsum(axis=1)).max() <= 1


@pytest.mark.slow
def test_more_steps_keep_the_optimiser_and_the_replay(tmp_path):
    agent = agents.DQN(hidden=(8,), capacity=300, warmup=100, batch_size=8)
    options = {"env": "cartpole", "agent": agent, "seeds": 2, "keep_state": True, **QUIET}
    rljax.sweep(**options, steps=800, out=tmp_path)
    grown, fresh = (rljax.sweep(**options, steps=1600, out=out) for out in (tmp_path, None))
    assert_same(grown, fresh, 1e-5)
    np.testing.assert_array_equal(grown.agent(1).values(np.ones(4)), fresh.agent(1).values(np.ones(4)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"steps": 2000}, "did not keep their state.*keep_state=True"),
        ({"steps": 500}, "steps was 1000 and is now 500"),
        ({"seeds": [1, 2, 3]}, "it has seed 0"),
        ({"vary": {"epsilon": [0.2, 0.3]}}, "it has q-learning in windy, and this sweep does not"),
        ({"agent": agents.QLearning(epsilon=0.2), "seeds": 4}, "epsilon was 0.1 and is now 0.2"),
        ({"env": ["maze", "windy"]}, "list the new worlds last"),
        ({"seeds": 4, "keep_state": True}, "keep_state was false and is now true"),
    ],
)
def test_what_would_lose_or_mix_runs_is_refused(tmp_path, change, cause):
    rljax.sweep(**SMALL, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UsageError, match=cause):
        rljax.sweep(**SMALL | change, out=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def scaled_learner(scale):
    class Scaled(agents.QLearning):
        def step_size_at(self, step):
            return scale * self.step_size

    return Scaled()


@pytest.mark.slow
def test_own_code_grows_only_while_it_is_the_same(tmp_path, steps_trained):
    rljax.sweep(**SMALL | {"agent": scaled_learner(0.5)}, out=tmp_path)
    more = SMALL | {"vary": {"step_size": [0.1, 0.2]}, "out": tmp_path}
    with pytest.raises(UsageError, match="step_size_at differs"):
        rljax.sweep(**more | {"agent": scaled_learner(0.6)})
    rljax.sweep(**more | {"agent": scaled_learner(0.5)})
    assert sum(steps_trained) == 6000


def test_a_crash_at_any_write_of_a_growing_folder_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(rljax.Result, "_tables_and_pictures", lambda result: {"runs.csv": result.runs.to_csv})
    before, after = rljax.sweep(**SMALL), rljax.sweep(**SMALL | {"seeds": 4})
    before.runs["note"] = ["a", "b", "c"]
    for moment, then in itertools.product(range(5), (3, 4)):
        before.save(out := tmp_path / f"{moment}-{then}")
        moves = itertools.count()

        def crashing(source, target, moves=moves, moment=moment):
            if next(moves) > moment:
                raise SystemExit
            os.replace(source, target)

        with monkeypatch.context() as patched, pytest.raises(SystemExit):
            patched.setattr(Path, "replace", crashing)
            patched.setattr(Path, "rename", crashing)
            rljax.sweep(**SMALL | {"seeds": 4}, out=out)
        assert_same(rljax.load(out), before)
        rljax.sweep(**SMALL | {"seeds": then}, out=out)
        wanted = after.runs.assign(note=["a", "b", "c", ""]).head(then)
        pd.testing.assert_frame_equal(rljax.load(out).runs, wanted)
        assert len(pd.read_csv(out / "runs.csv")) == then


def test_joined_sweeps_equal_one_sweep_and_can_grow(tmp_path, steps_trained):
    parts = [
        rljax.sweep(**SMALL | {"seeds": [0, 1]}, out=tmp_path / "a"),
        rljax.sweep(**SMALL | {"seeds": [1, 2]}),
        rljax.sweep(**SMALL | {"agent": agents.QLearning(step_size=0.5)}),
    ]
    joined, whole = rljax.join(tmp_path / "a", *parts[1:]), SMALL | {"vary": {"step_size": [0.1, 0.5]}}
    assert_same(joined, fresh := rljax.sweep(**whole))
    assert all(np.array_equal(joined.agent(run).q, fresh.agent(run).q) for run in range(6))
    joined.save(tmp_path / "all")
    steps_trained.clear()
    rljax.sweep(**whole | {"seeds": 4}, out=tmp_path / "all")
    assert sum(steps_trained) == 2000
    with pytest.raises(UsageError, match=r"step_size=0.1 with seed 2"):
        rljax.join(parts[0], parts[2])
    with pytest.raises(UsageError, match="steps was 1000 and is now 500"):
        rljax.join(parts[0], rljax.sweep(**SMALL | {"steps": 500}))


def test_a_trained_agent_starts_a_sweep():
    trained = rljax.sweep(**SMALL | {"steps": 50_000, "vary": {"step_size": 0.5}}).agent(0)
    result = rljax.sweep(**SMALL | {"agent": trained, "vary": {"step_size": [0, 0.5]}})
    assert (result.runs["regret"] == 0).all() and (result.runs["mean_return"] > -25).all()
    np.testing.assert_array_equal(result.agent(1).q, trained.q)
    assert set(result.runs["agent"]) == {"q-learning+head-start"}
    assert result.runs["untrained"].tolist() == [True] * 3 + [False] * 3
    with pytest.raises(UsageError, match=r"q has shape \(70, 4\), while here it has shape \(48, 4\)"):
        rljax.sweep(**SMALL | {"agent": trained, "env": "cliff-walking"})


@pytest.mark.parametrize("name", agents.BUILT_IN)
def test_every_agent_begins_with_its_head_start(name):
    import jax

    from rljax.run.loop import first_state

    env, agent = envs.make("lecture-grid"), agents.make(name)
    kept = jax.eval_shape(lambda: agent.kept(agent.init(jax.random.key(0), env.spec)))
    learned = jax.tree.map(lambda like: np.arange(like.size, dtype=like.dtype).reshape(like.shape) / 8, kept)
    state = jax.jit(first_state)(jax.random.key(1), env.spec, agent.replace(head_start=learned))
    wanted = agent.values(jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), learned, kept), jnp.int32(1))
    np.testing.assert_allclose(agent.values(state, jnp.int32(1)), wanted, 1e-6)
    if name == "dqn":
        jax.tree.map(np.testing.assert_array_equal, state.target_params, learned.params)
