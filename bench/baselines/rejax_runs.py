"""rejax's PPO and PQN as installed, and rljax's with the same network and the same number of updates."""

from bench.baselines.dqn_peers import batched
from rljax import agents

ENVS, ROLLOUT, EPOCHS, MINIBATCHES, RATE, EXPLORING_STEPS = 16, 32, 4, 4, 3e-4, 100_000
SHAPE = {"num_envs": ENVS, "rollout": ROLLOUT, "epochs": EPOCHS, "minibatches": MINIBATCHES, "convolve": False}
SAME = SHAPE | {"activation": "relu", "learning_rate": RATE, "normalise_obs": False, "normalise_rewards": False}
OURS = {
    "ppo": agents.PPO(**SAME, max_grad_norm=0.5, trace_decay=0.95),
    "pqn": agents.PQN(**SAME, max_grad_norm=10.0, trace_decay=0.9, epsilon_end=0.05, epsilon_steps=EXPLORING_STEPS),
}


def algorithm(name, env, steps):
    import rejax

    ours = OURS[name]
    own = {
        "ppo": {"agent_kwargs": {"activation": "relu"}, "gae_lambda": ours.trace_decay},
        "pqn": {"td_lambda": ours.trace_decay, "eps_end": 0.05, "exploration_fraction": EXPLORING_STEPS / steps},
    }
    return getattr(rejax, name.upper()).create(
        env=env,
        num_envs=ENVS,
        num_steps=ROLLOUT,
        num_epochs=EPOCHS,
        num_minibatches=MINIBATCHES,
        learning_rate=RATE,
        max_grad_norm=ours.max_grad_norm,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **own[name],
    )


def one_run(name, env, steps):
    """From a key to the trained state, with no evaluation."""
    trainer = algorithm(name, env, steps).replace(eval_callback=lambda *_: 0)
    return lambda key: trainer.train(key)[0]


def program(name, env, runs, steps, threads=1):
    return batched(one_run(name, env, steps), runs, threads)
