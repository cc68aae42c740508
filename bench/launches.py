"""Compiles every agent's training for an H100, with no card, and reads what comes out. It times nothing.

It needs `pip install "jax[cuda13]"`, and JAX_PLATFORMS=cpu.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import jax
from jax.experimental import topologies

from bench import dqn
from bench.baselines import dqn_peers, rejax_runs
from bench.compiled import loops, program_of, step_loop, workload_of
from bench.learners import TABULAR
from bench.report import installed
from rljax import envs
from rljax.compiler import gpu
from rljax.compiler.xla.loops import BURST
from rljax.engine.execute import programs

H100 = """
    platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"
    gpu_device_info {
        cuda_compute_capability { major: 9 }  driver_version: "13.0.0"  runtime_version: "13.0.0"
        core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
        threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
        block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
        registers_per_core_limit: 65536  registers_per_block_limit: 65536  max_blocks_per_multiprocessor: 32
        shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
        l2_cache_size: 52428800  memory_bandwidth: 3352320000000  device_memory_size: 84942979072
    }
"""
MEMORY = 60 * 2**30


def run(report):
    if not installed("jax_cuda13_plugin"):
        return
    card = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices[0]

    def step_of(traced):
        with jax.default_device(card):
            return step_loop(traced.lower().compile().as_text())

    cliff = envs.make("cliff-walking")
    with mock.patch("jax.default_backend", lambda: "gpu"), mock.patch("rljax.compiler.device.platform", lambda: "cuda"):
        for name in TABULAR:
            workload = workload_of(cliff, name, 4096, MEMORY)
            with jax.default_device(card):
                texts = [program_of(workload, stage).lower().compile().as_text() for stage in programs.NAMES]
            report.figure(
                f"{name}: kernels in a stretch of training", texts[0].count("xla.gpu.ptx"), at_least=1, at_most=1
            )
            report.figure(f"{name}: loops that XLA drives", sum(len(loops(text)) for text in texts), at_most=0)
            assembled(report, name, programs.kernel(workload.layout, "advance", "cuda").kernel)
        ours = {runs: step_of(program_of(workload_of("cartpole", dqn.AGENT, runs, MEMORY))) for runs in (32, 256, 2048)}
        for name, agent in rejax_runs.OURS.items():
            loop = step_of(program_of(workload_of("cartpole", agent, 256, MEMORY)))
            report.figure(
                f"{name}: launches a step", loop.launches * loop.trips / BURST, in_branches_and_loops=loop.further
            )
            report.figure(f"{name}: waits for the host", loop.waits, at_most=0)
            report.figure(f"{name}: copies its rollout", loop.largest_copy == 256 * 32 * 16 * 4, at_most=0)
    for name in rejax_runs.OURS if installed("rejax") else ():
        train = jax.jit(jax.vmap(rejax_runs.one_run(name, "CartPole-v1", 5120)))
        traced = train.trace(jax.random.split(jax.random.key(0), 256))
        with jax.default_device(card):
            found = loops(traced.lower().compile().as_text())
        stepping = max(loop.launches for loop in found if loop.trips == rejax_runs.ROLLOUT)
        report.figure(
            f"rejax {name}: launches a step", stepping, in_other_loops=sum(x.launches for x in found) - stepping
        )
    for runs, loop in ours.items():
        title = f"dqn, {runs} runs"
        report.figure(
            f"{title}: launches a step", loop.launches * loop.trips / BURST, in_branches_and_loops=loop.further
        )
        report.figure(f"{title}: waits for the host", loop.waits, at_most=0)
        report.figure(f"{title}: copies its buffer", loop.largest_copy >= runs * dqn.AGENT.capacity, at_most=0)
        if installed("gymnax", "flashbax"):
            keys = jax.random.split(jax.random.key(0), runs)
            loop = step_of(jax.jit(jax.vmap(dqn_peers.recipe_run(8000))).trace(keys))
            report.figure(f"recipe, {runs} runs: launches a step", loop.launches, in_branches_and_loops=loop.further)


def assembled(report, name, kernel):
    import nvidia

    ptxas, text = next(Path(nvidia.__path__[0]).rglob("ptxas")), gpu.ptx(kernel.source(1), 4096)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(text)
        words = [ptxas, "-arch=sm_90", "-v", "kernel.ptx", "-o", "kernel.cubin"]
        said = subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stderr
    registers, spilled = (int(re.search(rf"(\d+) {what}", said)[1]) for what in ("registers", "bytes spill stores"))
    report.figure(f"{name}: bytes spilled", spilled, at_most=0, registers=registers)
    # Without .rn, ptxas may merge a product with a sum.
    loose = re.findall(r"\b(?:fma\S*|mad\S*|(?:add|sub|mul)(?:\.ftz)?|\S+\.(?:approx|full)\S*)\.f(?:32|64)", text)
    report.figure(f"{name}: instructions whose rounding is left open", len(loose), at_most=0)
