"""MDPs as people write them: arrays, sparse matrices, named outcomes, and transition tables in files."""

import json
import subprocess
import sys
import time
import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rljax
from rljax import MDP, UsageError, envs, planning

# The forest of Chades et al.'s MDP toolbox, and the values that its manual gives at discount 0.9.
FOREST = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
FOREST_REWARDS, FOREST_VALUES = np.array([[0, 0], [0, 1], [4, 2]]), [26.244, 29.484, 33.484]
BY_OUTCOME = np.repeat(FOREST_REWARDS.T[..., None], 3, axis=2)
CHAIN = np.eye(4, k=1)[:, None]


def value(world):
    return planning.solve(world, 0.9).start_value


@pytest.mark.parametrize(
    "transitions", [FOREST, list(map(sparse.csr_matrix, FOREST)), list(map(sparse.coo_array, FOREST))]
)
@pytest.mark.parametrize("rewards", [FOREST_REWARDS, BY_OUTCOME, list(map(sparse.csr_array, BY_OUTCOME))])
def test_the_toolbox_layout(transitions, rewards):
    assert_allclose(planning.solve(MDP.from_arrays(transitions, rewards, by_action=True), 0.9).v, FOREST_VALUES)


def test_by_action_decides_where_the_shape_cannot():
    stay_or_swap = [np.eye(2), np.eye(2)[::-1]]
    assert value(MDP.from_arrays(stay_or_swap, [[0, 0], [1, 0]], by_action=True)) == pytest.approx(9)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        *(({"terminal": terminal}, 2.71) for terminal in ([0, 0, 0, 1], [3], 3, {3}, np.arange(4) == 3, ())),
        ({"terminal": [0, 0, 1, 1]}, 1.9),
        ({"terminal": "c", "start": "b", "state_names": "abcd"}, 1),
        ({"terminal": [(1, 0)], "start": (0, 0), "state_names": np.ndindex(2, 2)}, 1.9),
        ({"start": {0: 0.5, 2: 0.5}}, 1.855),
        ({"rewards": [1, 2, 3, 0]}, 5.23),
        ({"rewards": np.array([0, 0, 0, 1])[None, None, :]}, 0.81),
        ({"transitions": [sparse.eye_array(4, k=1)], "terminal": [2]}, 1.9),
        ({"transitions": [sparse.eye_array(4, k=1)]}, 2.71),
    ],
)
def test_a_chain_however_its_end_is_given(arguments, expected):
    mdp = MDP.from_arrays(**{"transitions": CHAIN, "rewards": np.ones((4, 1)), **arguments})
    assert value(envs.from_mdp(mdp)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row", "expected"),
    [([0.3333] * 3, 1), ([0.33] * 3, 1), ([0.333, 0.666, 0], 2 / 3), ([1 - 0.8 - 0.2, 0.8, 0.2], 1.2)],
)
def test_rounded_rows(row, expected):
    assert value(MDP.from_successors([[[0, 0, 0]]], [[row]], [[[0, 1, 2]]], True)) == pytest.approx(expected)


def test_a_reward_of_minus_infinity_forbids_its_action():
    mdp = MDP.from_arrays([[[1], [0], [1]]], [[-1, -np.inf, -np.inf]])
    assert mdp.legal.tolist() == [[True, False, False]]
    assert value(mdp) == pytest.approx(-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MDP.from_arrays(FOREST, FOREST_REWARDS), "pass by_action=True"),
        (lambda: MDP.from_arrays(CHAIN, np.ones(4), terminal=[0, 0, 1]), r"terminal must have shape \(4,\)"),
        (lambda: MDP.from_arrays(CHAIN, [0, 0, 0, 1]), "never paid"),
        (lambda: MDP.from_arrays([[[0.5, 0.49]], [[0, 1]]], [0, 0]), "sum to 0.99"),
        (lambda: MDP.from_arrays([sparse.eye_array(2), sparse.eye_array(3)], [0, 0]), "of one size"),
        (lambda: MDP.from_outcomes({"a": {"go": [(1, "b", 0, False)]}}), "'b', which is not in the table"),
        (lambda: MDP.from_outcomes({"a": {"go": [(0.5, "a", 0, False)]}}), r"\('a', 'go'\) sum to 0.5"),
        (lambda: MDP.from_outcomes({"home": {0: [(1, "home", 0, 0)]}}, "hone"), "did you mean 'home'"),
        (lambda: MDP.from_outcomes([[(1, 0, 0, 0)]]), "must be a list of"),
        (lambda: envs.from_mdp(envs.gridworld(["S" * 17 + "CG", "." * 19]).mdp()), "restarts"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def corridor(states):
    return [sparse.eye_array(states, k=1, format="csr"), sparse.eye_array(states, k=2, format="csr")]


def test_sparse_matrices_stay_sparse():
    tracemalloc.start()
    mdp = MDP.from_arrays(corridor(100_000), np.ones(100_000), terminal=[99_998, 99_999])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26
    assert value(mdp) == pytest.approx(10)


def test_a_state_that_all_lead_back_to_does_not_slow_the_solver():
    size = 100_000
    to_first = sparse.csr_array((np.ones(size), (np.arange(size), np.zeros(size, int))), shape=(size, size))
    onward = sparse.eye_array(size, k=1) + sparse.coo_array(([1.0], ([size - 1], [size - 1])))
    forest = MDP.from_arrays([0.1 * to_first + 0.9 * onward, to_first], np.outer(np.arange(size) > 0, [0, 1]))
    began = time.process_time()
    assert value(forest) == pytest.approx(0.81 / (1 - 0.09 - 0.729))  # wait once, then cut
    assert time.process_time() - began < 3


def test_one_wide_row_is_refused_before_it_fills_the_memory():
    wide = sparse.vstack([np.full((1, 100_000), 1e-5), sparse.eye_array(99_999, 100_000)])
    with pytest.raises(UsageError, match=r"state 0 has 100,000 outcomes.*GiB"):
        MDP.from_arrays([wide], np.zeros(100_000))


@pytest.mark.parametrize(
    ("first", "names"), [(-1, (-1, 0, 1)), (0, None), (1, None), (10**9, (10**9, 10**9 + 1, 10**9 + 2))]
)
def test_actions_may_be_numbered_from_anywhere(first, names):
    mdp = MDP.from_outcomes({0: {first + i: [(1, 0, paid, True)] for i, paid in enumerate((5, 1, 2))}})
    assert (value(mdp), mdp.action_names) == (5, names)


def walk(near, far, end):
    return MDP.from_outcomes({near: {"go": [(1, far, 1, False)]}, far: {"go": [(1, end, 2, False)]}, end: {}})


def test_names_are_kept_and_never_reach_a_program():
    names = [(0, 0), (0, 1), "out"], ["a", "b", "c"], [0, 1, 2]
    worlds = [envs.from_mdp(walk(*each), time_limit=9) for each in names]
    assert [world.mdp().state_names for world in worlds] == [tuple(names[0]), tuple(names[1]), None]
    assert [value(world) for world in worlds] == pytest.approx([2.8] * 3)
    assert len({jax.tree.structure(world) for world in worlds}) == 1
    assert len({world.noise_id for world in worlds}) == 1


HEADER = ["state", "action", "next_state", "probability", "reward"]
ROWS = [
    ["home", "work", "office", "0.75", "-1.5"],
    ["home", "work", "home", "0.25", "0"],
    ["home", "rest", "home", "1", "0.5"],
    ["office", "work", "retired", "1", "1250.5"],
]
WORTH = 0.75 * (-1.5 + 0.9 * 1250.5) / (1 - 0.9 * 0.25)


def table(mark=",", header=HEADER, rows=ROWS, cell=str):
    return "".join(mark.join(map(cell, row)) + "\n" for row in [header, *rows])


def load(tmp_path, text, **options):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return envs.make(tmp_path / "table.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        *(table(mark) for mark in (",", ", ", ";", "\t", " ", " | ")),
        table(";").replace(".", ","),
        table(";").replace(".", ",").replace("1250", "1.250"),
        table(cell='"{}"'.format).replace("1250", "1,250"),
        table(cell='"{}"'.format).replace(".", ","),
        table().upper(),
        "\ufeff" + table().replace("\n", "\r\n"),
        "From state to state,,,,\n,,,,\n" + table().replace("\n", "\n\n") + ",,,,\nMade in May,,,,\n",
        table(header=HEADER[::-1], rows=[row[::-1] for row in ROWS]),
        table(header=["", *HEADER, "note"], rows=[["7", *row, '"a, b"'] for row in ROWS]),
        table(header=[*HEADER, "Done"], rows=[[*row, str(row[2] == "retired")] for row in ROWS]),
        table(header=["idstatefrom", "idaction", "idstateto", "probability", "reward"]),
        table(";", header=["s", "a", "s'", "p(s'|s,a)", "Reward (EUR)"]),
        table().replace("0.75", "3/4").replace("0.25", "25%").replace("-", "\u2212"),
        table().replace("home", "1").replace("office", "2").replace("retired", "0"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert value(load(tmp_path, text)) == pytest.approx(WORTH)


def test_letter_case_parts_names_only_where_it_must(tmp_path):
    with pytest.warns(UserWarning, match="'Office' and 'office' are read as one"):
        assert value(load(tmp_path, table().replace("work,office", "work,Office"))) == pytest.approx(WORTH)
    assert value(load(tmp_path, table().replace("home", "a").replace("office", "A"))) == pytest.approx(WORTH)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (table().replace("0.25", "0.2"), {}, "line 2: the probabilities of state 'home' and action 'work' sum to 0.95"),
        (table().replace("0.75", "75"), {}, "line 2: the probability is '75'.*percentage"),
        (table().replace("0.5", "lots", 1), {}, "line 4: the reward is 'lots'"),
        (table().replace("home,rest", ",rest"), {}, "line 4: the state is empty"),
        (table().replace("rest,home", ","), {}, "line 4 has no next state"),
        (table().replace(".", ","), {}, "line 2 has 7 cells"),
        (table(";", rows=[["a", "go", "b", "1", "1.250"]]), {}, "line 2.*write 1250 or 1.2500"),
        (table(rows=[["a", "go", "b", "1", '"1,250"']]), {}, "two ways"),
        (table().replace("probability", "odds"), {}, "no column for probability"),
        (table(header=[*HEADER, "payoff"]), {}, "both read as reward"),
        (table(header=[*HEADER, "done"]), {}, "line 5 goes on to 'retired', which has no rows"),
        (table().replace("work,retired", ","), {}, "line 5 has no next state"),
        (table().replace("home,rest", '"home,rest'), {}, "line 4.*quotes"),
        (table(rows=[]), {}, "no rows"),
        (table(header=ROWS[0]), {}, "give it the header"),
        (table(), {"start": "ofice"}, "did you mean 'office'"),
        (table(), {"start": "retired"}, "no legal action, and is the start"),
        (table(), {"goal": (0, 0)}, "--goal is for maps"),
    ],
)
def test_a_broken_table_is_refused_with_the_line_and_the_mend(tmp_path, text, options, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, text, **options)


def test_a_misspelled_next_state_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="line 2 goes on to 'ofice'.*no line leads to 'office'"):
        load(tmp_path, table().replace("work,office", "work,ofice"))


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("w") as file:
        file.truncate(2**26 + 1)
    with pytest.raises(UsageError, match="limit of 64 MiB"):
        envs.make(tmp_path / "huge.csv")


def test_solve_shows_names_as_text(tmp_path, run_cli):
    path, odd = tmp_path / "table.csv", "Infinity\x1b[2J"
    path.write_text(table().replace("office", '"(0, 1)"').replace("work", odd))
    answer = json.loads(run_cli("solve", "--env", path, "--start", "0,1", "--json")[1])
    assert (answer["start_value"], answer["states"]) == (1250.5, ["home", [0, 1], "retired"])
    assert (answer["actions"], answer["policy"]) == ([odd, "rest"], [[odd], [odd], []])
    lines = run_cli("solve", "--env", path, "--start", "HOME")[1].splitlines()
    assert lines[-2:] == [r" (0, 1)       1250.5  Infinity\x1b[2J", "retired            0  (end)"]


def test_a_folder_of_tables_is_swept_in_one_program(tmp_path):
    (tmp_path / "a.csv").write_text(table())
    (tmp_path / "b.csv").write_text(table(";").replace("home", "flat"))
    result = rljax.sweep(envs.load_maps(tmp_path), "q-learning", steps=500, seeds=1, progress=False)
    assert_array_equal(result.runs["regret"], [0, 0])


CACHED = """
import sys, jax, platformdirs
from rljax.cli.arguments import use_compilation_cache
platformdirs.user_cache_dir = lambda _: sys.argv[1]
use_compilation_cache()
jax.jit(lambda x: x + 1)(1)
print(jax.config.jax_persistent_cache_enable_xla_caches)
"""


@pytest.mark.slow
def test_a_broken_compilation_cache_is_mended_or_passed_over_in_silence(tmp_path, monkeypatch):
    def run(folder):
        done = subprocess.run([sys.executable, "-c", CACHED, folder], capture_output=True, text=True, check=True)
        assert (done.stdout, "cache" in done.stderr) == ("none\n", False)

    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    run(tmp_path)
    (entry,) = tmp_path.glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    run(tmp_path)
    assert entry.stat().st_size > 20
    run(entry / "cannot be made")
