import errno
import os
import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest

import rljax
from rljax import UsageError, agents
from rljax.results import folder as files
from rljax.results.folder import Folder

SWEEP = {"env": "lecture-grid", "agent": "sarsa", "seeds": 2, "steps": 200, "progress": False}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    rljax.sweep(**SWEEP, out=out)
    return out


@pytest.fixture
def finished(first, tmp_path):
    return shutil.copytree(first, tmp_path / "out")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.slow
def test_code_changed_after_training_is_not_saved_as_what_was_trained(tmp_path):
    gain = [1.0]

    class Gained(agents.Sarsa):
        def step_size_at(self, step):
            return 0.1 * gain[0]

    sweep = SWEEP | {"agent": Gained()}
    result = rljax.sweep(**sweep)
    gain[0] = 2.0
    result.save(tmp_path)
    with pytest.raises(UsageError, match=r"different sweep.*Gained.*step_size_at"):
        rljax.sweep(**sweep, out=tmp_path)
    gain[0] = 1.0
    assert rljax.sweep(**sweep, out=tmp_path).record["finished"]


def test_a_folder_takes_only_its_own_result(finished):
    before, result, other = contents(finished), rljax.sweep(**SWEEP), rljax.load(finished)
    result.save(finished)
    other.columns["episodes"][0] += 1
    with pytest.raises(UsageError, match="other results"):
        other.save(finished)
    assert contents(finished) == before
    result.runs["mine"] = [3, 4]
    result.save(finished)
    assert rljax.sweep(**SWEEP, out=finished).runs["mine"].tolist() == [3, 4]
    assert "mine" in (finished / "runs.csv").read_text()
    with pytest.raises(UsageError, match="'mine'"):
        rljax.sweep(**SWEEP).save(finished)


def test_only_our_files_are_removed_or_replaced(first, tmp_path):
    with Folder(tmp_path).claimed(rljax.load(first).record["specification"]):
        (tmp_path / "checkpoints" / "partial").mkdir(parents=True)
    mine = [tmp_path / "curves.png", tmp_path / "checkpoints" / "partial notes.txt"]
    mine[0].write_text("mine")
    with pytest.raises(UsageError, match=r"curves\.png is not from this sweep"):
        rljax.sweep(**SWEEP, out=tmp_path)
    mine[0].unlink()
    for _ in range(2):
        rljax.sweep(**SWEEP, out=tmp_path, callback=lambda _: [path.write_text("mine") for path in mine])
        assert [path.read_text() for path in mine] == ["mine", "mine"]
        assert os.listdir(tmp_path / "checkpoints") == [mine[1].name]


def test_a_crash_among_the_last_files_leaves_them_known_as_ours(first, tmp_path, monkeypatch):
    write = Folder._write_record
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Folder, "_write_record", lambda self, record, finished: 1 / 0 if finished else write(self, record, False)
        )
        rljax.load(first).save(tmp_path)
    rljax.load(first).save(tmp_path)
    assert (tmp_path / "runs.csv").read_text() == (first / "runs.csv").read_text()


def test_home_is_expanded_and_urls_are_refused(finished, monkeypatch):
    monkeypatch.setenv("HOME", str(finished.parent))
    monkeypatch.chdir(finished)
    before = sorted(os.listdir())
    assert rljax.sweep(**SWEEP, out="~/out").record["finished"] and rljax.load("~/out")
    for url in ("gs://bucket/run", Path("s3://bucket/run")):
        with pytest.raises(UsageError, match="is a URL"):
            rljax.sweep(**SWEEP, out=url)
    assert sorted(os.listdir()) == before


def test_a_read_only_folder_shows_its_results(finished, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    (finished / "runs.csv").unlink()
    monkeypatch.setattr(files, "FileLock", refuse)
    monkeypatch.setattr(Folder, "_replacing", refuse)
    result = rljax.sweep(**SWEEP, out=finished)
    result.runs["mine"] = 1
    with pytest.raises(UsageError, match="Read-only"):
        result.save(finished)


def test_a_stale_lock_is_named(finished, monkeypatch):
    monkeypatch.setattr(files, "FileLock", filelock.SoftFileLock)
    (finished / ".lock").write_text("4242\nanother-node\n")
    with pytest.raises(UsageError, match=r"delete the lock .*out.\.lock"):
        rljax.sweep(**SWEEP, out=finished)


def test_every_version_that_took_part_is_recorded(first, tmp_path, monkeypatch):
    result = rljax.load(first)
    for version in ("1", "2", "2"):
        with monkeypatch.context() as patch:
            patch.setattr(files, "versions", lambda version=version: {"jax": version})
            with Folder(tmp_path).claimed(result.record["specification"]):
                (tmp_path / "checkpoints" / "000001-finished-0123abcd").mkdir(parents=True, exist_ok=True)
    result.save(tmp_path)
    assert rljax.load(tmp_path).record["earlier_versions"] == [{"jax": "1"}, {"jax": "2"}]
    assert not (tmp_path / "checkpoints").exists()


def test_a_stored_race_opens_and_a_stored_state_carries_on(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored" / "v3-studies", tmp_path / "copy")
    tuning = rljax.load(stored / "race")
    assert tuning.best == {"step_size": 0.5} and tuning.steps_used == tuning.runs["steps"].sum() + 16 * 400
    longer = SWEEP | {"agent": agents.Sarsa(ucb=1.0), "steps": 400, "keep_state": True}
    grown, fresh = (rljax.sweep(**longer, out=out) for out in (stored / "kept", None))
    np.testing.assert_array_equal(grown.agent(1).q, fresh.agent(1).q)
    np.testing.assert_array_equal(grown.curves["reward"], fresh.curves["reward"])
