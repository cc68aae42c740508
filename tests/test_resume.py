import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rljax
from rljax import UsageError, agents, plots
from rljax.compiler import device
from rljax.engine.execute import fitting, shapes
from rljax.engine.execute.programs import Shape
from rljax.engine.storage import pieces
from rljax.engine.storage.checkpoints import Checkpoints
from rljax.results.folder import Folder

STORED = Path(__file__).parent / "stored"
TABULAR = {"env": "frozen-lake", "agent": "sarsa", "vary": {"epsilon": [0.1, 0.3]}, "seeds": 7, "steps": 30_000}
COMMAND = [
    sys.executable,
    "-m",
    "rljax",
    "sweep",
    "--env",
    "frozen-lake",
    "--agent",
    "sarsa",
    "--set",
    "epsilon=0.1,0.3",
]
COMMAND += ["--seeds", "7", "--steps", "30000", "--checkpoint-every", "0.0001"]
CPU = {"JAX_PLATFORMS": "cpu"}


def interrupted(out, after=1, **sweep):
    """Press Ctrl-C at the sweep's `after`-th sign of life."""
    reports = []

    def callback(report):
        reports.append(report)
        if len(reports) == after:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
    with pytest.raises(KeyboardInterrupt):
        rljax.sweep(**sweep, out=out, callback=callback)
    return out


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def runs_csv(folder):
    return (folder / "runs.csv").read_text()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    rljax.sweep(**TABULAR, out=out)
    return out


@pytest.mark.slow
@pytest.mark.parametrize(
    "sweep",
    [
        TABULAR | {"steps": None, "episodes": 4000},
        {"env": "cartpole", "agent": agents.DQN(hidden=8, capacity=999, prioritised=True), "seeds": 3, "steps": 20_000},
    ],
    ids=["episodes", "dqn"],
)
def test_a_resumed_sweep_equals_an_unbroken_one(sweep, tmp_path, capsys):
    expected = rljax.sweep(**sweep)
    resumed = rljax.sweep(**sweep, out=interrupted(interrupted(tmp_path, **sweep), **sweep))
    assert capsys.readouterr().err.count("Resuming") == 2
    pd.testing.assert_frame_equal(resumed.runs, expected.runs, check_exact=True)
    assert_array_equal(resumed.curves["return"], expected.curves["return"])
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.slow
def test_a_finished_folder_is_shown_and_loads_whole(unbroken, capsys):
    before, reports = contents(unbroken), []
    again = rljax.sweep(**TABULAR, out=unbroken, callback=reports.append)
    assert "nothing to train" in capsys.readouterr().err
    assert not reports and contents(unbroken) == before
    fresh = rljax.sweep(**TABULAR)
    pd.testing.assert_frame_equal(again.runs, fresh.runs, check_exact=True)
    assert_array_equal(rljax.load(unbroken).agent(9).q, fresh.agent(9).q)


def test_other_results_are_never_overwritten(unbroken, tmp_path):
    before = contents(unbroken)
    with pytest.raises(UsageError, match=r"different sweep.*seeds"):
        rljax.sweep(**TABULAR | {"seeds": 6}, out=unbroken)
    with (
        Folder(unbroken).claimed(rljax.load(unbroken).record["specification"]),
        pytest.raises(UsageError, match="another sweep"),
    ):
        rljax.sweep(**TABULAR, out=unbroken)
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(UsageError, match="holds other results"):
        rljax.load(unbroken).save(tmp_path)
    assert contents(unbroken) == before and runs_csv(tmp_path) == "mine"


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["sweep.json", "arrays.npz", "runs.csv", "checkpoints"])
def test_a_damaged_file_is_refused_and_left_alone(unbroken, tmp_path, name):
    if name == "checkpoints":
        files = contents(interrupted(tmp_path, **TABULAR) / name)
        flip_a_byte(max(files, key=lambda path: len(files[path])))
    else:
        flip_a_byte(shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True) / name)
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=f"{name}.* is damaged"):
        rljax.sweep(**TABULAR, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_full_disk_loses_nothing(unbroken, tmp_path):
    interrupted(tmp_path, **TABULAR)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        for seconds in (1e-4, 60):  # in a checkpoint, then in the results
            with pytest.raises(UsageError, match="cannot write to"):
                rljax.sweep(**TABULAR, out=tmp_path, checkpoint_every=seconds)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    rljax.sweep(**TABULAR, out=tmp_path)
    assert runs_csv(tmp_path) == runs_csv(unbroken)


def in_blocks_of(monkeypatch, tiles, width):
    monkeypatch.setattr(shapes, "block_shape", lambda *_, **__: Shape(tiles, width))


@pytest.mark.slow
@pytest.mark.parametrize("limit", [2000, 8000], ids=["less than a run", "a few runs"])
def test_small_pieces_resume_in_other_blocks(unbroken, tmp_path, monkeypatch, limit):
    sizes, add = [], Checkpoints.add
    monkeypatch.setattr(fitting, "_LEAST_PIECE_BYTES", limit)
    monkeypatch.setattr(fitting, "_MOST_PIECE_BYTES", limit)
    monkeypatch.setattr(pieces, "_FEW_BYTES", 400)
    monkeypatch.setattr(Checkpoints, "add", lambda *given: sizes.append(sum(x.nbytes for x in given[2])) or add(*given))
    with monkeypatch.context() as first:
        in_blocks_of(first, 1, 3)
        interrupted(tmp_path, **TABULAR)
    assert len(sizes) > 1 and max(sizes) <= 1.05 * limit
    in_blocks_of(monkeypatch, 2, 2)
    rljax.sweep(**TABULAR, out=tmp_path)
    assert runs_csv(tmp_path) == runs_csv(unbroken)


@pytest.mark.slow
def test_runs_that_wait_for_memory_stay_saved(unbroken, tmp_path, monkeypatch, capsys):
    in_blocks_of(monkeypatch, 1, 14)
    interrupted(tmp_path, **TABULAR)
    in_blocks_of(monkeypatch, 1, 2)
    monkeypatch.setattr(device, "workers", lambda: 1)
    interrupted(interrupted(tmp_path, **TABULAR), **TABULAR)
    assert list(tmp_path.glob("checkpoints/000001-unfinished-*"))
    rljax.sweep(**TABULAR, out=tmp_path)
    assert capsys.readouterr().err.count("0 of 14 runs finished, 14 under way") == 3
    assert runs_csv(tmp_path) == runs_csv(unbroken)


def test_checkpoints_count_in_the_budget(tmp_path, monkeypatch):
    budgets, fit = [], fitting.Workload.fit
    monkeypatch.setattr(fitting.Workload, "fit", lambda *given: budgets.append(given[2]) or fit(*given))
    rljax.sweep(**TABULAR, out=tmp_path, max_memory="4GiB")
    assert set(budgets) == {2**32 - 2**28}


def test_a_lost_part_is_refused(tmp_path):
    shutil.rmtree(next(interrupted(tmp_path, **TABULAR).glob("checkpoints/*-unfinished-*/0")))
    with pytest.raises(UsageError, match="is damaged"):
        rljax.sweep(**TABULAR, out=tmp_path)


def test_a_checkpoint_removes_only_what_it_replaces(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "workers", lambda: 1)
    checkpoints = interrupted(tmp_path, **TABULAR) / "checkpoints"
    for name in ("partial", "partial-host3", "partial-notes", "mine"):
        (checkpoints / name / "0").mkdir(parents=True)
    interrupted(tmp_path, **TABULAR)
    assert {path.name[:17] for path in checkpoints.iterdir()} == {"000002-unfinished", "partial-notes", "mine"}


def started(out, *options, **variables):
    command = [*COMMAND, "--out", str(out), *options]
    return subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_command_carries_on(unbroken, tmp_path, number):
    process = started(tmp_path)
    while process.poll() is None and not list(tmp_path.glob("checkpoints/0*")):
        time.sleep(0.002)
    process.send_signal(number)
    errors = process.communicate()[1]
    assert process.returncode == -number, errors
    rljax.sweep(**TABULAR, out=tmp_path)
    assert runs_csv(tmp_path) == runs_csv(unbroken)


@pytest.mark.slow
def test_a_checkpoint_resumes_on_three_devices(unbroken, tmp_path):
    process = started(interrupted(tmp_path, **TABULAR), JAX_NUM_CPU_DEVICES="3", **CPU)
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0 and "Resuming" in errors, errors
    assert len(rljax.load(tmp_path).record["devices"]) == 3
    assert runs_csv(tmp_path) == runs_csv(unbroken)


@pytest.mark.slow
def test_a_checkpoint_resumes_on_two_hosts(unbroken, tmp_path):
    interrupted(tmp_path, **TABULAR)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joining = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--num-processes", "2"]
    processes = [started(tmp_path, *joining, "--process-id", number, **CPU) for number in "01"]
    try:
        (table, errors), (silence, other_errors) = (process.communicate(timeout=200) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], errors + other_errors
    assert "best first" in table and "best first" not in silence
    assert len(rljax.load(tmp_path).record["devices"]) == 2
    assert runs_csv(tmp_path) == runs_csv(unbroken)


SMALL_DQN = agents.DQN(hidden=4, capacity=64, batch_size=4, num_envs=1, warmup=10)


@pytest.mark.parametrize(("name", "runs"), [("v1-finished", 12), ("v2-finished", 3)])
def test_stored_results_open_whole(name, runs):
    result, written = rljax.load(STORED / name), pd.read_csv(STORED / name / "runs.csv")
    pd.testing.assert_frame_equal(result.runs, written, check_dtype=False, rtol=1e-6)
    assert result.curves["return"].shape == (runs, 10)
    assert "ranked by final_return" in result.table() and "score" not in result.summary()
    assert plots.curves(result).axes[0].lines and plots.policies(result).axes
    with pytest.raises(UsageError, match="did not record final_reward"):
        result.summary("final_reward")
    for run in written.index[written["regret"] == 0]:
        assert result.agent(run).act([3, 1]).tolist() in ([0, 1], [1, 1])
    assert all(np.isfinite(result.agent(run).values(3)).all() for run in written.index)


@pytest.mark.slow
def test_a_checkpoint_stored_in_format_1_carries_on(tmp_path, capsys):
    sweep = {"env": "lecture-grid", "agent": ["sarsa", SMALL_DQN], "steps": 3000, "points": 10}
    result = rljax.sweep(**sweep, out=shutil.copytree(STORED / "v1-unfinished", tmp_path / "out"))
    assert "2 under way" in capsys.readouterr().err
    expected = rljax.load(STORED / "v1-finished").runs.set_index("agent").loc[["sarsa", "dqn"]]
    assert result.runs["episodes"].tolist() == pytest.approx(expected["episodes"].tolist(), rel=0.05)
    assert result.runs["mean_return"][0] == expected["mean_return"]["sarsa"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v1-unfinished-traces", "v2-unfinished-traces"])
def test_stored_traces_and_windows_carry_on(name, tmp_path, capsys):
    """The steps are so small that nothing learned before the checkpoint is forgotten."""
    learners = [
        agents.SarsaLambda(epsilon=1.0),
        agents.NStepSarsa(epsilon=1.0),
        agents.Reinforce(value_step_size=0.001),
    ]
    sweep = {"env": "lecture-grid", "agent": learners, "vary": {"step_size": [0.001]}, "steps": 3000, "points": 10}
    result = rljax.sweep(**sweep, out=shutil.copytree(STORED / name, tmp_path / "out"))
    assert "3 under way" in capsys.readouterr().err
    unbroken = rljax.load(STORED / "v2-finished")
    assert list(result.runs) == list(unbroken.runs) == list(rljax.load(tmp_path / "out").runs)
    pd.testing.assert_series_equal(result.runs["mean_return"], unbroken.runs["mean_return"])
    for run in range(3):
        np.testing.assert_allclose(*(each.agent(run).values([0, 1, 3, 4]) for each in (result, unbroken)), atol=1e-5)


FORMAT_3 = {
    "env": "lecture-grid",
    "agent": [agents.SarsaLambda(epsilon=1.0), agents.PPO(hidden=4, num_envs=2, rollout=4, epochs=1, minibatches=1)],
    "steps": 3000,
    "points": 10,
    "eval_curve": True,
}


def test_results_stored_in_format_3_open_whole():
    result, written = rljax.load(STORED / "v3-finished"), pd.read_csv(STORED / "v3-finished" / "runs.csv")
    pd.testing.assert_frame_equal(result.runs, written, check_dtype=False, rtol=1e-6)
    assert result.curves["greedy_return"].shape == (2, 10) and plots.curves(result).axes[0].lines
    assert result.agent(0).act(1) == 1
    assert result.agent(1).values(0) == pytest.approx([-0.00428, -0.06405, 0.03710, 0.03564], abs=1e-4)


@pytest.mark.slow
def test_a_checkpoint_stored_in_format_3_carries_on(tmp_path, capsys):
    result = rljax.sweep(**FORMAT_3, out=shutil.copytree(STORED / "v3-unfinished", tmp_path / "out"))
    assert "2 under way" in capsys.readouterr().err
    unbroken = rljax.load(STORED / "v3-finished")
    assert_array_equal(result.agent(0).q, unbroken.agent(0).q)
    np.testing.assert_allclose(result.agent(1).values(), unbroken.agent(1).values(), atol=0.05)
