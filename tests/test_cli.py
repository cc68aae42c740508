import json
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

from rljax import agents, envs


def test_solve_prints_json_a_picture_and_an_episode(run_cli, tmp_path):
    pictures = ["--plot", tmp_path / "maze.png", "--gif", tmp_path / "maze.gif"]
    status, output, _ = run_cli("solve", "--env", "maze", "--set", "discount=1", "--json", *pictures)
    answer = json.loads(output)
    assert (status, answer["start_value"], answer["values"][5][:2], answer["policy"][2][0]) == (
        0,
        -16,
        [None, -24],
        [1],
    )
    assert Image.open(tmp_path / "maze.png").width > 500
    assert Image.open(tmp_path / "maze.gif").n_frames == 17


def test_solve_draws_arrows_for_every_best_action(run_cli):
    lines = run_cli("solve", "--env", "lecture-grid", "--set", "discount=0.9")[1].splitlines()
    assert [line.split() for line in lines[2:]] == [
        ["9", "10", "G"],
        ["S", "8.1", "9", "H"],
        [],
        ["→", "→", "G"],
        ["S", "↑→", "↑", "H"],
    ]


def test_a_goal_out_of_reach_is_said_and_its_json_is_standard(run_cli, tmp_path):
    (tmp_path / "m.csv").write_text("0;1;0\n0;1;0\n")
    options = [
        "--legend",
        "1=wall,0=floor",
        "--start",
        "0,0",
        "--goal",
        "1,2",
        "--set",
        "discount=1",
        "--set",
        "env.step_reward=-1",
    ]
    _, output, errors = run_cli("solve", "--env", tmp_path / "m.csv", "--json", *options)
    assert errors == "rljax: warning: m.csv: no goal can be reached from the start\n"
    assert json.loads(output, parse_constant=pytest.fail)["values"][0] == [-float("inf"), None, 1]


@pytest.mark.slow
def test_names_of_maps_stay_text(run_cli, tmp_path):
    for name in ("=1+1.txt", "[red]$x^$\x1b[2J.txt"):
        (tmp_path / name).write_text("S.G")
    status, output, _ = run_cli(
        "sweep", "--env", tmp_path, "--agent", "sarsa", "--steps", 99, "--no-exact", "--out", tmp_path / "out"
    )
    assert status == 0 and r"[red]$x^$\x1b[2J.txt" in output and "\x1b" not in output
    assert pd.read_csv(tmp_path / "out" / "runs.csv")["env"][0] == "'=1+1.txt"


@pytest.mark.slow
def test_a_toml_search_over_mazes_and_show(run_cli, tmp_path):
    lines = [
        'env = "random-maze"',
        "mazes = 6",
        'agent = "q-learning"',
        "steps = 9",
        "samples = 4",
        'out = "out"',
        "[set]",
    ]
    lines += ["env.size = 5", "env.slip = [0, 0.1]", "[search]", 'step_size = "log:0.01:1"']
    (tmp_path / "sweep.toml").write_text("\r\n".join(lines), "utf-8-sig")
    status, output, _ = run_cli("sweep", tmp_path / "sweep.toml", "--steps", 3000)
    runs = pd.read_csv(tmp_path / "out" / "runs.csv")
    assert (status, len(runs), runs["env"].nunique(), runs["step_size"].nunique(), runs["steps"][0]) == (
        0,
        48,
        6,
        4,
        3000,
    )
    assert "6 environments pooled" in output
    assert run_cli("show", tmp_path / "out")[1].splitlines()[:10] == output.splitlines()[:10]
    assert len(list((tmp_path / "out" / "plots").glob("*.png"))) == 8


def test_list_names_everything_with_defaults(run_cli):
    output = run_cli("list")[1]
    assert all(f"  {name}: " in output for name in [*envs.BUILT_IN, *agents.BUILT_IN])
    assert "hidden=64x64" in output and "env.slip=0.666667" in output
    assert "imagined updates" in run_cli("list", "dyna-q")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sweep --env maze", "no --agent"),
        ("sweep --env maze --agent sarsa --seeds many", "--seeds"),
        ("sweep --env maze --agent sarsa --step 5", "--steps"),
        ("sweep --env maze --agent sarsa --set epsilon", "NAME=VALUE"),
        ("sweep --env maze --agent sarsa --set epsilon=nan", "not nan"),
        ("sweep --env maze --agent sarsa --set epsilon=0 --set epsilon=1", "given twice"),
        ("sweep --env maze --agent sarsa --search epsilon=log:1", "log:LOW:HIGH"),
        ("sweep --env maze --agent sarsa --metric regert", "did you mean 'regret'"),
        ("sweep --env maze --agent sarsa --metric regret --no-exact", "needs a finite MDP, exact scores"),
        ("sweep --env maze --agent sarsa --mazes 3", "random-maze"),
        ("sweep --env maze --agent sarsa --process-id 1", "--coordinator"),
        ("sweep --env maze --agent sarsa --out /dev/null/out", "cannot write"),
        ("sweep missing.toml", "cannot read missing.toml"),
        ("solve --env missing.txt", "no map file"),
        ("solve --env cartpole", "not a finite MDP"),
        ("solve --env maze --set discont=1", "did you mean 'discount'"),
        ("solve --env maze --start 1", "ROW,COL"),
        ("solve --env maze --plot maze", "end its name with .png"),
        ("show nowhere", "holds no sweep"),
    ],
)
def test_a_mistake_is_one_line(run_cli, command, message):
    status, output, errors = run_cli(*command.split())
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_help_does_not_wait_for_jax():
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rljax", "--help"], capture_output=True, text=True
    )
    assert "sweep" in finished.stdout
    assert not any(line.endswith((" jax", " numpy")) for line in finished.stderr.splitlines())
