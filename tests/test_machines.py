"""What a job may use, and several hosts. Stand-ins answer for cgroups, launchers and accelerators."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_array_equal

import rljax
from rljax.base import machine
from rljax.cli import joining
from rljax.compiler import device
from rljax.engine.hosts.links import Link

MIB, GIB = 2**20, 2**30
JOB, TASK = "slurm/job_7", "slurm/job_7/step_0/task_0"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Makes a machine of 64 cores and 512 GiB, with the given files."""

    def make(memberships, mounts, files):
        mountinfo = [f"30 1 0:1 {root} {tmp_path / at} rw shared:4 - {kind}" for root, at, kind in mounts]
        for name, text in {"cgroup": memberships, "mountinfo": "\n".join(mountinfo), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(machine, "_PROC", tmp_path)
    monkeypatch.setattr(machine, "_cpu_quotas", machine._cpu_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=512 * GIB))
    return make


def test_limits_above_the_task_count_in_cgroups_v2(cgroups):
    files = {
        f"v2/{JOB}/memory.max": 8 * GIB,
        f"v2/{JOB}/memory.current": 5 * GIB,
        f"v2/{JOB}/memory.stat": f"anon {2 * GIB}\nactive_file {GIB}\ninactive_file {2 * GIB}",
        f"v2/{JOB}/cpu.max": "250000 100000",
        f"v2/{TASK}/memory.max": "max",
        f"v2/{TASK}/cpu.max": "max 100000",
    }
    cgroups(f"0::/{TASK}", [("/", "v2", "cgroup2 cgroup2 rw")], files)
    assert (machine.cores(), machine.host_memory(), machine.host_memory(sharers=2)) == (3, 6 * GIB, 3 * GIB)


@pytest.mark.parametrize(("root", "job"), [("/", JOB), (f"/{JOB}", ".")], ids=["node", "container"])
def test_limits_above_the_task_count_in_cgroups_v1(cgroups, root, job):
    files = {
        f"memory/{job}/memory.limit_in_bytes": 4 * GIB,
        f"memory/{job}/memory.usage_in_bytes": 2 * GIB,
        f"memory/{job}/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
        f"memory/{job}/step_0/memory.limit_in_bytes": 2**63 - 4096,
        f"cpu/{job}/cpu.cfs_quota_us": 400000,
        f"cpu/{job}/cpu.cfs_period_us": 100000,
        f"cpu/{job}/step_0/cpu.cfs_quota_us": -1,
        f"cpu/{job}/step_0/cpu.cfs_period_us": 100000,
    }
    mounts = [(root, "memory", "cgroup cgroup rw,memory"), (root, "cpu", "cgroup cgroup rw,cpu,cpuacct")]
    cgroups(f"4:memory:/{TASK}\n2:cpu,cpuacct:/{TASK}\n0::/", mounts, files)
    assert (machine.cores(), machine.host_memory()) == (4, 3 * GIB)


def test_without_cgroups_the_machine_counts(cgroups):
    assert (machine.cores(), machine.host_memory()) == (64, 512 * GIB)


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="only Linux keeps to ulimit -v")
def test_a_sweep_goes_a_few_runs_at_a_time_under_ulimit():
    """Sixteen runs of 0.2 GiB, all of which would start at once, with 3 GiB of addresses left."""
    script = """
        import resource, jax, psutil, rljax
        from rljax.compiler import device
        device.workers = lambda: 16
        jax.devices()
        limit = psutil.Process().memory_info().vms + 3 * 2**30
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        agent = rljax.agents.DQN(hidden=4, capacity=5_000_000)
        print(len(rljax.sweep("cartpole", agent, seeds=16, steps=2000, eval_episodes=0).runs))
    """
    [(_, output, errors)] = ended([["-c", textwrap.dedent(script)]])
    assert output == "16\n", errors


@pytest.mark.parametrize(
    ("stats", "attributes", "free"),
    [
        ({"bytes_limit": 60 * GIB, "bytes_in_use": 10 * GIB}, {}, 50 * GIB),
        (None, {"device_memory_bytes_limit": 80 * GIB}, 60 * GIB),
        ({"bytes_limit": 0, "bytes_in_use": GIB}, {"device_memory_bytes_limit": 80 * GIB}, 59 * GIB),
        (None, {}, 4 * GIB),
    ],
)
def test_any_allocator_gives_a_budget(monkeypatch, stats, attributes, free):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(memory_stats=lambda: stats, **attributes)] * 2)
    monkeypatch.setattr(jax, "local_device_count", lambda: 2)
    assert device.device_memory(0) == pytest.approx(0.8 * 2 * free)


EIGHT = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}


def srun(tasks, node, place):
    names = ("SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "SLURM_LOCALID")
    return dict(zip(names, ("node[1-4]", tasks, str(node), str(place)), strict=True))


def mpirun(tasks, place):
    return {"OMPI_COMM_WORLD_LOCAL_SIZE": str(tasks), "OMPI_COMM_WORLD_LOCAL_RANK": str(place)}


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        (srun("1(x4)", 2, 0) | EIGHT, "all"),
        (srun("8(x4)", 2, 5) | EIGHT, "5"),
        (srun("8(x4)", 2, 5), "5"),
        (srun("2(x3),1", 2, 1) | EIGHT, "4,5,6,7"),
        (srun("2(x3),1", 3, 0) | EIGHT, "all"),
        (srun("8(x4)", 2, 5) | {"CUDA_VISIBLE_DEVICES": "0"}, "all"),
        (srun("2(x4)", 0, 1) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_PER_TASK": "h100:4"}, "all"),
        (mpirun(1, 0), "all"),
        (mpirun(8, 3) | srun("1(x4)", 0, 0), "3"),
        (srun("1(x4)", 0, 0) | {"JAX_LOCAL_DEVICE_IDS": "0"}, "0"),
    ],
)
def test_a_task_gets_its_share_of_the_gpus(monkeypatch, variables, gpus):
    settings = {"jax_cuda_visible_devices": "all"}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(jax, "config", SimpleNamespace(values=settings, update=settings.__setitem__))
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_: settings.update(jax_cuda_visible_devices="0"))
    joining.initialize(True, None, None, None)
    assert settings["jax_cuda_visible_devices"] == gpus


def test_a_link_carries_arrays_and_notices_the_end():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near, far = Link(socket.create_connection(listener.getsockname())), Link(listener.accept()[0])
    arrays = [np.arange(8 * MIB).reshape(2, -1).T, np.ones(3, jnp.bfloat16), np.zeros((0, 2), bool), np.array(1.5)]
    with ThreadPoolExecutor(1) as sender:
        sender.submit(near.send, b"v", {"name": None, "arrays": arrays})
        assert far.next_kind() == b"v"
        for received, sent in zip(far.read()["arrays"], arrays, strict=True):
            assert_array_equal(received, sent, strict=True)
    near.close()
    with pytest.raises(ConnectionError):
        far.next_kind()
    far.close()


SWEEP = {"env": "frozen-lake", "agent": "sarsa", "seeds": 5, "steps": 30_000}
HOST = """
import os, signal, sys, time, rljax
from rljax.cli.joining import joined
process, sweep = int(sys.argv[2]), {sweep!r}
def once(action):
    waiting = [action]
    return lambda report: waiting and waiting.pop()()
{change}
try:
    with joined(False, sys.argv[1], {count}, process):
        print(rljax.sweep(**sweep).runs.to_csv())
except rljax.UsageError as error:
    sys.exit(str(error))
"""


def ended(commands):
    """Each process's exit status, output and errors."""
    variables = os.environ | {"JAX_PLATFORMS": "cpu"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, *map(str, each)], env=variables, **pipes) for each in commands]
    try:
        texts = [process.communicate(timeout=300) for process in processes]
        return [(process.returncode, *text) for process, text in zip(processes, texts, strict=True)]
    finally:
        for process in processes:
            process.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def on_hosts(count, change="", **options):
    script, address = HOST.format(sweep=SWEEP | options, change=change, count=count), free_address()
    return ended(["-c", script, address, process] for process in range(count))


@pytest.mark.slow
def test_hosts_with_different_maps_refuse(tmp_path):
    commands, address = [], free_address()
    for process, text in enumerate(["S..\n..G\n", "S#.\n..G\n"]):
        (path := tmp_path / str(process) / "maze.txt").parent.mkdir()
        path.write_text(text)
        place = ["--coordinator", address, "--num-processes", 2, "--process-id", process]
        commands.append(["-m", "rljax", "sweep", "--env", path, "--agent", "sarsa", "--quiet", *place])
    for status, _, errors in ended(commands):
        assert status == 2 and len(errors.splitlines()) == 1 and "differ in envs[0]" in errors, errors


@pytest.mark.slow
def test_a_late_host_is_waited_for():
    """For longer than JAX's collectives would."""
    outcomes = on_hosts(2, "if process: sweep['callback'] = once(lambda: time.sleep(35))")
    assert [output for _, output, _ in outcomes] == [rljax.sweep(**SWEEP).runs.to_csv() + "\n"] * 2, outcomes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "action", "news"),
    [
        (0, "os.kill(os.getpid(), 9)", "process 0 was killed"),
        (1, "os.kill(os.getpid(), 9)", "process 1 was killed"),
        (1, "1 / 0", "process 1 failed: ZeroDivisionError"),
    ],
)
def test_the_end_of_one_host_ends_all_in_a_line(victim, action, news):
    change = f"if process == {victim}: sweep['callback'] = once(lambda: {action})"
    outcomes = on_hosts(3, change, steps=2 * 10**9, points=10_000, progress=False)
    del outcomes[victim]
    for status, _, errors in outcomes:
        assert status == 1 and len(errors.splitlines()) == 1 and errors.startswith(news), errors


@pytest.mark.slow
def test_a_signal_to_one_host_saves_all_on_the_first_ones_disk(tmp_path, capsys):
    change = f"""
sweep['out'] = {str(tmp_path)!r} + f'/{{process}}'
if process: sweep['callback'] = once(lambda: signal.raise_signal(signal.SIGTERM))
else: sweep['callback'] = lambda report: time.sleep(0.5)
"""
    outcomes = on_hosts(2, change, steps=5_000_000)
    assert [status for status, _, _ in outcomes] == [-signal.SIGTERM] * 2, outcomes
    assert len(list(tmp_path.glob("0/checkpoints/*-unfinished-*"))) == 2 and not (tmp_path / "1").exists()
    resumed = rljax.sweep(**SWEEP | {"steps": 5_000_000}, out=tmp_path / "0")
    assert "Resuming" in capsys.readouterr().err
    pd.testing.assert_frame_equal(resumed.runs, rljax.sweep(**SWEEP | {"steps": 5_000_000}).runs, check_exact=True)
