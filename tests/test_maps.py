import numpy as np
import pytest

from rljax import UsageError, envs

ROWS = ["S..#H", ".#...", "..C#G"]
TEXT = "\n".join(ROWS) + "\n"
NUMBERS = "0=floor,1=wall,2=start,3=goal,4=hole,5=cliff"


def separated(mark, rows=ROWS, end=""):
    return "".join(mark.join(row) + end + "\n" for row in rows)


def numbered(mark, spelling=str):
    return separated(mark, [[spelling(".#SGHC".index(cell)) for cell in row] for row in ROWS])


def read(tmp_path, text, **options):
    (tmp_path / "map.txt").write_bytes(text.encode())
    return envs.make(tmp_path / "map.txt", **options).rows()


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\r\r\n"),
        "\ufeff" + TEXT,
        TEXT.lower(),
        TEXT.rstrip(),
        "\n\n" + TEXT + "\n \n",
        "My first maze\n\n" + TEXT,
        "Maze1\n" + TEXT,
        "# a maze, by hand\n3 5\n" + TEXT,
        "5x3\n" + TEXT,
        TEXT.replace("#", "X"),
        TEXT.replace("#", "@"),
        TEXT.replace("#", "%"),
        TEXT.replace(".", "F"),
        TEXT.replace(".", " "),
        TEXT.replace("H", "H  "),
        *(separated(mark) for mark in (",", ";", "\t", ", ", " ")),
        separated(",", end=","),
        separated(",").replace(".", ""),
        separated(",", [[f'"{cell}"' for cell in row] for row in ROWS]),
        "sep=;\n" + separated(";"),
        "The maze,,,,\n,,,,\n" + separated(",") + ",,,,\n",
        "3,5,,,\n" + separated(","),
    ],
)
def test_a_map_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == ROWS


@pytest.mark.parametrize(
    "text", [numbered(""), "3 5\n" + numbered(" "), numbered(","), numbered(" ", "{:.18e}".format)]
)
def test_a_legend_reads_numbers(tmp_path, text):
    assert read(tmp_path, text, legend=NUMBERS) == ROWS


def test_spaces_at_the_edges_are_floor(tmp_path):
    assert read(tmp_path, "     \n S#  \n  #G \n     \n\n") == [".....", ".S#..", "..#G.", "....."]


def test_a_space_after_a_closing_wall_is_nothing(tmp_path):
    assert read(tmp_path, "#####\n#S  #\n###G# \n#####\n") == ["#####", "#S..#", "###G#", "#####"]


def test_an_array_with_a_legend_a_start_and_a_goal():
    for dtype in (int, float, bool):
        grid = envs.gridworld(np.array([[0, 1], [0, 0]], dtype), {1: "wall", 0: "floor"}, start=(0, 0), goal=(1, 1))
        assert grid.rows() == ["S#", ".G"]


def test_moving_ai_letters_are_terrain(tmp_path):
    text = "type octile\r\nheight 2\r\nwidth 4\r\nmap\r\n.GS.\r\n@TW.\r\n"
    assert read(tmp_path, text, start=(0, 0), goal=(1, 3)) == ["S...", "###G"]
    with pytest.raises(UsageError, match="header says 3 rows"):
        read(tmp_path, text.replace("height 2", "height 3"))


def test_f_is_the_finish_only_by_a_legend(tmp_path):
    assert read(tmp_path, "s.f\n", legend="F=goal") == ["S.G"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0010\n0000\n", {}, "0 and 1 both ways round.*--legend"),
        (TEXT.replace("\n", " \n"), {}, "every row ends with a space"),
        (separated("", ["  " + row for row in ROWS]), {}, "every row begins with a space"),
        (".,nan,.\nS,.,G\n", {}, "'nan' at line 1, column 2"),
        ("1,0\n0,0\n", {}, "0 and 1 both ways round"),
        ("S..F\n", {}, "F=goal"),
        ("Title\n\nS..\n.?G\n", {}, r"'\?' at line 4, column 2"),
        ("S.Q.\n...G\n", {}, "'Q' at line 1, column 3"),
        ("S*Q\n?QG\n", {}, r"'\*' at line 1.*'Q' at line 1.*'\?' at line 2.*\*=KIND,Q=KIND,\?=KIND"),
        ("S#.\n  G\n#.. \n", {}, "ragged rows"),
        ("S.q..\n...G\n....\n", {}, "ragged rows: line 1"),
        ("S...\n..\n...G\n", {}, "ragged rows: line 2 has 2 cells where others have 4"),
        ("S..\n...\n\n..G\n", {}, "line 3 is empty"),
        ("S.G\n   \n", {}, "may or may not be floor"),
        ("4 4\nS..\n..G\n", {}, "reads as a size"),
        ("..G\n", {}, "no start"),
        ("\n \n", {}, "empty"),
        ("S#G\n", {"start": (0, 1)}, "is a wall"),
        ("S.G\n", {"goal": (-1, 0)}, "off the map"),
        ("S.G\n", {"legend": "1=wal"}, "did you mean 'wall'"),
        ("S.G\n", {"legend": "1:wall"}, "cannot read the legend"),
        pytest.param(("." * 1500 + "\n") * 1500, {}, "pass the limit", id="too large"),
    ],
)
def test_an_ambiguous_or_broken_map_is_refused_with_the_cause(tmp_path, text, options, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text, **options)


@pytest.mark.parametrize("row", ["S#G", "SHG", "SCG", "S.."])
def test_a_goal_that_cannot_be_reached_is_pointed_out(row):
    with pytest.warns(UserWarning, match="no goal can be reached"):
        envs.gridworld([row])


def test_a_folder_gives_its_maps_by_name(tmp_path):
    for name, text in {"b.csv": "S,G", "a.txt": "S.G", "README.md": "Notes", ".hidden": "?"}.items():
        (tmp_path / name).write_text(text)
    assert [(grid.name, grid.rows()) for grid in envs.load_maps(tmp_path)] == [("a.txt", ["S.G"]), ("b.csv", ["SG"])]
