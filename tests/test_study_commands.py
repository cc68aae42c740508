"""A user's classes on the command line, and the commands tune, compare and bench."""

import json
import sys
import textwrap
import types

import jax
import jax.numpy as jnp
import pandas as pd
import pytest

import rljax

OWN = """
    import pathlib
    import rljax
    from {neighbour} import SCALE
    pathlib.Path("imported").touch()

    class Halved(rljax.agents.QLearning):
        "Half the step."
        def step_size_at(self, step):
            return SCALE * self.step_size

    class Needy(rljax.Env):
        table: list

    def corridor():
        return rljax.envs.gridworld("S...G", step_reward=-1)
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """The name of a module in the folder `code`, which no other test has imported."""
    name = tmp_path.name.lower()
    (tmp_path / "code").mkdir()
    (tmp_path / f"code/{name}.py").write_text(textwrap.dedent(OWN.format(neighbour=f"{name}_scale")))
    (tmp_path / f"code/{name}_scale.py").write_text("SCALE = 0.5")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return name


@pytest.mark.slow
def test_classes_in_a_toml_file_are_found_beside_it_and_never_imported_by_show(own, tmp_path, run_cli):
    text = f'env = "{own}.py:corridor"\nagent = "{own}.py:Halved"\nsteps = 500\nout = "out"\n[set]\nstep_size = 0.5'
    (tmp_path / "code/sweep.toml").write_text(text)
    assert run_cli("sweep", "code/sweep.toml")[0] == 0
    wanted = rljax.sweep(sys.modules[own].corridor(), rljax.agents.QLearning(step_size=0.25), steps=500)
    assert rljax.load("code/out").runs["q_error"][0] == wanted.runs["q_error"][0]
    assert run_cli("sweep", "code/sweep.toml", "--agent", f"code/{own}.py:Halved@code/out:0", "--out", "warm")[0] == 0
    del sys.modules[own]
    (tmp_path / "imported").unlink()
    assert "Halved" in run_cli("show", "code/out")[1] and not (tmp_path / "imported").exists()


@pytest.mark.parametrize("through", ["{own}_scale", "{own}_between"])
def test_two_files_never_share_a_neighbour_that_has_one_name(own, through, tmp_path, run_cli):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/other.py").write_text(textwrap.dedent(OWN.format(neighbour=through.format(own=own))))
    (tmp_path / f"copy/{own}_between.py").write_text(f"from {own}_scale import SCALE")
    (tmp_path / f"copy/{own}_scale.py").write_text("SCALE = 0.0")
    both = "--agent", f"code/{own}.py:Halved", "--agent", "copy/other.py:Halved"
    status, _, said = run_cli("sweep", "--env", "windy", *both)
    assert status == 2 and f"code/{own}_scale.py has that name too" in said


def test_a_module_is_found_from_the_working_folder(own, run_cli, monkeypatch):
    monkeypatch.chdir("code")
    assert "Half the step" in run_cli("list", f"{own}:Halved")[1]
    assert "worth -3.9404" in run_cli("solve", "--env", f"{own}:corridor", "--set", "env.goal_reward=-1")[1]


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--agent", "code/{}.py:Halve", "Halved"),
        ("--agent", "code/{}.py:corridor", "is not an rljax.Agent"),
        ("--agent", "code/{}.py", ".py:Name"),
        ("--agent", "nowhere.py:A", "there is no file"),
        ("--agent", "no.where:A", "there is no module"),
        ("--env", "code/{}.py:Needy", "'table'"),
    ],
)
def test_a_wrong_name_is_one_line(own, run_cli, option, text, cause):
    status, _, error = run_cli("sweep", "--env", "windy", "--agent", "sarsa", option, text.format(own))
    assert status == 2 and cause in error and error.count("\n") == 1


@pytest.mark.slow
def test_tune_then_start_from_the_winner_then_compare(tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = "tune --env windy --agent q-learning --search step_size=log:0.001:1 --set epsilon=0.2 --steps 20000"
    status, output, _ = run_cli(*words.split(), "--samples", 16, "--out", "race")
    assert status == 0 and "fresh seeds" in output and rljax.load("race").best["step_size"] > 0.2
    for name, agent in (("warm", "race:0"), ("cold", "q-learning")):
        assert (
            run_cli("sweep", "--env", "windy", "--agent", agent, "--seeds", 3, "--steps", 1000, "--out", name)[0] == 0
        )
    status, output, _ = run_cli("compare", "cold", "warm", "--plot", "both.png", "--out", "both")
    assert status == 0 and "100% (100% to 100%)" in output and (tmp_path / "both.png").exists()
    assert pd.read_csv("both/summary.csv")["agent"].tolist() == ["q-learning+head-start", "q-learning"]


@pytest.mark.slow
def test_bench_gives_rows_as_json_and_a_picture(tmp_path, run_cli):
    words = ["bench", "--agent", "sarsa", "--batch", "1,40", "--seconds", 0.001, "--repeats", 2]
    status, output, _ = run_cli(*words, "--json", "--plot", tmp_path / "rates.png")
    rows = json.loads(output)
    assert [(row["batch"], row["part"]) for row in rows] == [(1, "update"), (1, "step"), (40, "update"), (40, "step")]
    assert all(0 < row["low"] <= row["per_second"] <= row["high"] and row["path"] == "kernel" for row in rows)
    assert status == 0 and (tmp_path / "rates.png").exists() and "whole" not in run_cli(*words)[2]


def test_throughput_counts_what_it_does_and_waits_for_a_late_start(monkeypatch):
    from rljax.base import timing
    from rljax.engine import microbenchmark

    class Late(rljax.Agent):
        def init(self, key, spec):
            return jnp.int32(0)

        def act(self, key, state, obs, step):
            return jnp.int32(0)

        def values(self, state, obs):
            return jnp.zeros(4)

        def update(self, key, state, t, step):
            return state + (step >= 20_000), {}

    batches, made = [], microbenchmark._Batch.side

    def checked_side(batch, *arguments):
        def updates():
            return int(jax.device_get(batch._states[0]["agent"]).flat[0])

        side, before = made(batch, *arguments), updates()
        side.call()
        batches.append(side.work == 3 * (updates() - before))
        return timing.Side(side.call, side.work, 1)

    monkeypatch.setattr(microbenchmark._Batch, "side", checked_side)
    rates = rljax.throughput(Late(), "windy", [3], seconds=0.001)
    assert batches == [True, True] and (rates["warm_up"] >= 40_000).all()


def test_one_slow_call_does_not_cut_a_timing_short(monkeypatch):
    from rljax.base import timing
    from rljax.engine import microbenchmark

    batch, clock = object.__new__(microbenchmark._Batch), iter([5.0, 0.01, 0.01, 0.1])
    batch.workload, batch._lanes = types.SimpleNamespace(group=types.SimpleNamespace(num_runs=1)), 1
    monkeypatch.setattr(timing, "seconds", lambda call: next(clock, 0.1))
    assert batch.side(0.1, 1).work >= 10 * 1024
