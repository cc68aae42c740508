"""Replay beside flashbax: add 8 transitions and sample a batch, inside a scan."""

import functools

import jax
import jax.numpy as jnp

from bench.report import installed
from rljax import Transition, replay
from rljax.base.timing import Side

TURNS, ADDED = 5000, 8


def side(init, add, sample, obs_size, turns):
    example = Transition(
        jnp.zeros(obs_size), jnp.int32(0), jnp.float32(0), jnp.zeros(obs_size), jnp.bool_(0), jnp.bool_(0)
    )
    items = jax.tree.map(lambda leaf: jnp.stack([leaf] * ADDED), example)

    def turn(carry, key):
        buffer, batch = carry
        buffer = add(buffer, items._replace(reward=batch.reward[:ADDED] + 1))
        return sample(key, buffer), None

    @functools.partial(jax.jit, donate_argnums=0)
    def loop(buffer):
        keys = jax.random.split(jax.random.key(0), turns)
        return jax.lax.scan(turn, sample(keys[0], buffer), keys)[0]

    held = [init(example)]  # full, so that samples range over all its memory

    def call():
        held[0], batch = loop(held[0])
        return batch

    call()  # flashbax's state changes type in the first call, which would compile the second too
    return Side(call, turns)


def ours(capacity, batch, prioritised):
    def sample(key, buffer):
        if not prioritised:
            return buffer, replay.sample(key, buffer, batch)
        drawn, slots, weights = replay.sample_prioritised(key, buffer, batch)
        return replay.update_priorities(buffer, slots, weights + 1), drawn

    def init(example):
        return replay.add(replay.init(example, capacity, prioritised=prioritised), _repeated(example, capacity))

    return init, replay.add, sample


def theirs(capacity, batch, prioritised):
    import flashbax

    make = flashbax.make_prioritised_item_buffer if prioritised else flashbax.make_item_buffer
    options = {"device": jax.default_backend()} if prioritised else {}
    buffer = make(capacity, batch, batch, add_batches=True, **options)

    def sample(key, state):
        drawn = buffer.sample(state, key)
        return buffer.set_priorities(
            state, drawn.indices, drawn.probabilities + 1
        ) if prioritised else state, drawn.experience

    def init(example):
        return jax.tree.map(jnp.array, jax.jit(buffer.add)(buffer.init(example), _repeated(example, capacity)))

    return init, buffer.add, sample


def _repeated(example, times):
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (times, *leaf.shape)), example)


def run(
    report,
    capacities=(1000, 30_000, 1_000_000),
    kinds=((4, 64, False), (4, 512, False), (128, 64, False), (4, 64, True)),
    turns=TURNS,
):
    makers = {"rljax": ours, **({"flashbax": theirs} if installed("flashbax") else {})}
    for obs_size, batch, prioritised in kinds:
        kind, by_capacity = f"{'prioritised' if prioritised else 'uniform'}, obs {obs_size}, batch {batch}", []
        for capacity in capacities:
            sides = {name: side(*make(capacity, batch, prioritised), obs_size, turns) for name, make in makers.items()}
            rates = report.race(f"{kind}, capacity {capacity}", sides)
            by_capacity.append(rates["rljax"])
            if "flashbax" in rates:
                report.figure(
                    f"{kind}, capacity {capacity}: rljax / flashbax", rates["rljax"] / rates["flashbax"], at_least=1
                )
        report.figure(f"{kind}: time at the largest capacity / at the smallest", by_capacity[0] / by_capacity[-1])
