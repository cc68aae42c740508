"""Q-learning as a Python loop over a Gymnasium environment, on one core."""

import gymnasium
import numpy as np

from bench.baselines.worlds import DISCOUNT, EPSILON, POINTS, STEP_SIZE


class Grid(gymnasium.Env):
    def __init__(self, world, number):
        self.world, self.outcomes, self.rewards = world, world.outcome[number].tolist(), world.reward[number].tolist()
        self.action_space, self.observation_space = map(gymnasium.spaces.Discrete, (4, len(self.outcomes)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.world.start
        return self.state, {}

    def step(self, action):
        if self.world.slip and (chance := self.np_random.random()) < self.world.slip:
            action = (action + (1 if 2 * chance < self.world.slip else 3)) % 4
        outcome, reward = self.outcomes[self.state][action], self.rewards[self.state][action]
        self.state = outcome >> 1
        return self.state, reward, bool(outcome & 1), False, {}


def q_learning(world, runs, steps):
    tables, curves = np.zeros((runs, *world.outcome.shape[1:])), np.zeros((runs, POINTS, 2))
    for run, q in enumerate(tables):
        env = gymnasium.wrappers.TimeLimit(Grid(world, run % len(world.outcome)), world.time_limit)
        generator, (s, _), earned = np.random.default_rng(run), env.reset(seed=runs + run), 0
        for step in range(steps):
            candidates = range(4) if generator.random() < EPSILON else np.flatnonzero(q[s] == q[s].max())
            a = candidates[int(generator.random() * len(candidates))]
            after, reward, terminated, truncated, _ = env.step(a)
            q[s, a] += STEP_SIZE * (reward + (0 if terminated else DISCOUNT * q[after].max()) - q[s, a])
            s, earned = after, earned + reward
            if terminated or truncated:
                curves[run, step * POINTS // steps] += earned, 1
                (s, _), earned = env.reset(), 0
    return tables, curves
