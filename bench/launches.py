"""Compiles every agent's training for an H100, with no card, and counts what a step launches. It times nothing.

It needs `pip install "jax[cuda13]"`, and JAX_PLATFORMS=cpu.
"""

from unittest import mock

import jax
from jax.experimental import topologies

from bench import dqn
from bench.baselines import dqn_peers
from bench.baselines.worlds import tables_of
from bench.compiled import advance_program, step_loop
from bench.report import installed
from rljax import agents, envs
from rljax.compiler.xla.loops import BURST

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

    def ours(title, env, agent, runs, table):
        with mock.patch("jax.default_backend", lambda: "gpu"):
            loop = step_of(advance_program(env, agent, runs, MEMORY))
        launches = loop.launches * loop.trips / BURST
        report.figure(f"{title}: launches a step", launches, in_branches_and_loops=loop.further)
        report.figure(f"{title}: waits for the host", loop.waits, at_most=0)
        report.figure(f"{title}: copies a table", loop.largest_copy >= runs * table, at_most=0)
        return launches

    cliff = envs.make("cliff-walking")
    for runs in (4096, 65_536, 1_048_576):
        tabular = [name for name in agents.BUILT_IN if name != "dqn"]
        launches = {name: ours(f"{name}, {runs} runs", cliff, name, runs, cliff.spec.num_states) for name in tabular}
        if installed("rlax"):
            from bench.baselines import plain_jax

            program, arguments = plain_jax.batched(tables_of([cliff]), runs, 10_000)
            plain = step_of(program.trace(*arguments)).launches
            report.figure(
                f"{runs} runs: plain jax / q-learning", plain / launches["q-learning"], at_least=2, plain=plain
            )
    for runs in (32, 256, 2048):
        ours(f"dqn, {runs} runs", envs.make("cartpole"), dqn.AGENT, runs, dqn.AGENT.capacity)
        if installed("gymnax", "flashbax"):
            keys = jax.random.split(jax.random.key(0), runs)
            loop = step_of(jax.jit(jax.vmap(dqn_peers.recipe_run(8000))).trace(keys))
            report.figure(f"recipe, {runs} runs: launches a step", loop.launches, in_branches_and_loops=loop.further)
