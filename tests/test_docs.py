"""The code in the README, the docs and examples/ runs, and what it claims holds."""

import doctest
import functools
import importlib
import re
import runpy
import shlex
from pathlib import Path

import jax
import pytest

import rljax

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    "book_figures": "book_figures.png",
    "classical": "classical.png",
    "dqn_ablation": "ablation.png",
    "dqn_learning_rates": "pushes right",
    "dqn_own_loop": "worth 8.[01]",
    "lecture": r"(?s)right\): 0 -> -2.25.*right\): 0 -> 1.0125",
    "maze_pictures": "worth -16",
    "optuna_search": "Best final return -[12]",
    "own_scan": r"bonus 1: the greedy policy is worth 0\.[345]",
    "tensorboard_live": "tensorboard",
    "thousand_mazes": "maze.gif",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_examples(path, capsys, tmp_path):
    runpy.run_path(str(path))
    assert re.search(EXAMPLES[path.stem], capsys.readouterr().out + " ".join(map(str, tmp_path.rglob("*"))))


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem != "README")) for page in PAGES]
)
def test_pages(page, run_cli):
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    for text in blocks(page, "toml"):
        Path("sweep.toml").write_text(text)
        assert run_cli("sweep", "sweep.toml")[0] == 0
    for command in re.findall(r"\brljax ((?:sweep|tune|bench) .*)", "".join(blocks(page, "sh")).replace("\\\n", "")):
        if "--distributed" in command or "--coordinator" in command:  # test_resume.py starts several hosts
            continue
        shortened = ["--steps", 2000, "--seeds", 1] if "dqn" in command else []  # bench/ trains it in full
        assert run_cli(*shlex.split(command), *shortened)[0] == 0
    for link in re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text("utf-8")):
        assert (page.parent / link).exists()


def test_every_function_on_the_lectures_page_exists():
    table = (ROOT / "docs" / "lecture.md").read_text("utf-8").partition("```")[0]
    names = re.findall(r"`([\w.]+)`(?=[, ]+[`|])", table.partition("|---|")[2])
    assert len(names) > 30
    assert all(callable(functools.reduce(getattr, name.split("."), rljax)) for name in names)


@pytest.mark.slow
def test_the_examples_in_docstrings():
    paths = [path.relative_to(ROOT) for path in (ROOT / "rljax").rglob("*.py") if ">>> " in path.read_text("utf-8")]
    modules = [
        importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__")) for path in paths
    ]
    results = [doctest.testmod(module, extraglobs={"rljax": rljax, "jax": jax, "jnp": jax.numpy}) for module in modules]
    assert len(results) > 10 and all(attempted and not failed for failed, attempted in results)
