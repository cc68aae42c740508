"""Which way a sweep is compiled, and that the way does not change its results."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rljax
from rljax import agents, envs
from rljax.compiler import cpu, device, kernels
from rljax.engine.execute import programs

WORLD = envs.make("four-rooms", slip=0.2, step_reward=-0.1, time_limit=70)


def checksum(agent, seeds=37, **budget):
    result = rljax.sweep(WORLD, agent, seeds=seeds, exact=False, **budget)
    learned = [array[:3] for name, array in sorted(result.arrays().items()) if ".agent." in name]
    return zlib.crc32(b"".join(array.tobytes() for array in (*learned, result.columns["mean_return"][:3])))


@pytest.fixture
def forgetful():
    """Nothing that is compiled before or during the test is used on its other side."""

    def forget():
        for cached in (programs.prepared, cpu._machine_code, kernels.card_is_trusted):
            cached.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize(
    ("agent", "expected"),
    [("q-learning", 1761464873), ("sarsa-lambda", 3982427769), ("actor-critic", 226917261), ("dyna-q", 1657794277)],
)
def test_a_run_has_the_same_bits_on_every_machine_and_jax(agent, expected):
    assert checksum(agent, steps=3000) == expected


@pytest.mark.slow
@pytest.mark.skipif("x86" not in cpu.host_machine().triple, reason="it names an x86 processor")
def test_neither_the_processor_nor_the_other_runs_change_a_bit(forgetful, monkeypatch):
    widest = checksum("reinforce", episodes=40)
    monkeypatch.setenv("RLJAX_CPU", "nehalem")
    assert checksum("reinforce", seeds=3, episodes=40) == widest


@pytest.mark.slow
def test_a_tabular_agent_that_falls_back_says_why():
    class Sorting(agents.QLearning):
        def act(self, key, state, obs, step):
            return jnp.argsort(state.q[obs])[-1]

    with pytest.warns(UserWarning, match="Sorting in Gridworld goes through XLA.*sort"):
        paths = rljax.sweep(WORLD, [Sorting(), "sarsa"], steps=100).record["paths"]
    assert paths[0].startswith("XLA, as it uses sort") and paths[1] == "kernel"


@pytest.mark.parametrize("fault", [None, "difference", "error"])
def test_a_card_is_tried_beside_the_cpu_before_it_is_trusted(fault, forgetful, monkeypatch, recwarn):
    """The stand-in for the card runs the GPU's IR, of one lane, on the CPU."""

    class Card(cpu.CpuKernel):
        def __init__(self, source):
            super().__init__(source, 1)

        def __call__(self, arguments, results):
            if fault == "error":
                raise jax.errors.JaxRuntimeError("CUDA_ERROR_INVALID_PTX")
            found = super().__call__(arguments, results)
            return [x + 1e-3 if fault and x.dtype == np.float32 else x for x in found]

    def sweep():
        return rljax.sweep("random-walk", "td", seeds=5, steps=2500, max_memory="1GiB")

    expected = sweep()
    monkeypatch.setattr(kernels, "GpuKernel", Card)
    monkeypatch.setattr(device, "platform", lambda: "cuda")
    monkeypatch.setattr(device, "on_gpu", lambda: True)
    programs.prepared.cache_clear()
    found, said = sweep(), " ".join(str(warning.message) for warning in recwarn)
    reason = {"difference": "did not give the CPU's results", "error": "INVALID_PTX", None: "kernel"}[fault]
    assert reason in found.record["paths"][0] and (reason in said) == bool(fault)
    np.testing.assert_allclose(found.runs["value_error"], expected.runs["value_error"], rtol=1e-4 if fault else 0)


def test_normal_noise_has_the_same_bits_on_every_jax():
    draws = rljax.fused_vmap(jax.random.normal)(jax.random.split(jax.random.key(0), 999))
    assert zlib.crc32(np.asarray(draws).tobytes()) == 4122082202
