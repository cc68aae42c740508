"""Numba, with `prange` over runs. Each gives the tables, and each window's sum of returns and count of episodes."""

import numba
import numpy as np

from bench.baselines.worlds import DISCOUNT, EPSILON, POINTS, STEP_SIZE

ALPHA, GAMMA = np.float32(STEP_SIZE), np.float32(DISCOUNT)
# The fastest options found: without them Q-learning is a quarter slower.
inline = numba.njit(fastmath=True, _nrt=False, forceinline=True)


@inline
def best_value(q, s):
    return max(max(q[s, 0], q[s, 1]), max(q[s, 2], q[s, 3]))


@inline
def choose(q, s):
    """Epsilon-greedy, with one draw when there is a single best action and two otherwise."""
    return int(4 * np.random.random()) if np.random.random() < EPSILON else greedy(q, s)


@inline
def greedy(q, s):
    best, ties, action = best_value(q, s), 0, 0
    for a in range(4):
        if q[s, a] == best:
            ties, action = ties + 1, a
    if ties > 1:
        skip = int(ties * np.random.random())
        for a in range(4):
            if q[s, a] == best:
                if skip == 0:
                    return a
                skip -= 1
    return action


@inline
def slipped(action, slip):
    if slip > 0:
        chance = np.random.random()
        if chance < slip:
            return (action + (1 if 2 * chance < slip else 3)) & 3
    return action


@inline
def learn(q, s, a, reward, outcome):
    target = reward if outcome & 1 else reward + GAMMA * best_value(q, outcome >> 1)
    q[s, a] += ALPHA * (target - q[s, a])


def over_all_runs(one_run):
    """`one_run` on every core, as a function of (outcomes, rewards, start, slip, time_limit, runs, steps, setting)."""
    one_run = numba.njit(one_run, fastmath=True, error_model="numpy")

    @numba.njit(parallel=True)
    def all_runs(outcomes, rewards, start, slip, time_limit, runs, steps, setting=0):
        tables, curves = np.zeros((runs, outcomes.shape[1], 4), np.float32), np.zeros((runs, POINTS, 2))
        for run in numba.prange(runs):
            np.random.seed(run)
            world = np.int64(run) % len(outcomes)
            one_run(tables[run], curves[run], outcomes[world], rewards[world], start, slip, time_limit, steps, setting)
        return tables, curves

    return all_runs


@over_all_runs
def q_learning(q, curve, moves, pays, start, slip, time_limit, steps, _):
    s, length, earned = start, 0, 0.0
    for window in range(POINTS):
        for _ in range(steps // POINTS):
            a = choose(q, s)
            way = slipped(a, slip)
            outcome, reward = moves[s, way], pays[s, way]
            learn(q, s, a, reward, outcome)
            s, length, earned = outcome >> 1, length + 1, earned + reward
            if outcome & 1 or length >= time_limit:
                curve[window, 0] += earned
                curve[window, 1] += 1
                s, length, earned = start, 0, 0.0


@over_all_runs
def sarsa_lambda(q, curve, moves, pays, start, slip, time_limit, steps, decay):
    """Replacing traces, over a list of the pairs whose trace is not zero, which beats a pass over the table."""
    flat, fade = q.reshape(-1), np.float32(GAMMA * decay)
    pairs, trace, place = np.zeros(q.size, np.int32), np.zeros(q.size, np.float32), np.zeros(q.size, np.int32)
    s, length, earned, live = start, 0, 0.0, 0
    a = choose(q, s)
    for step in range(steps):
        way = slipped(a, slip)
        outcome, reward = moves[s, way], pays[s, way]
        following, pair = choose(q, outcome >> 1), 4 * s + a
        change = ALPHA * ((reward if outcome & 1 else reward + GAMMA * q[outcome >> 1, following]) - q[s, a])
        if place[pair] >= live or pairs[place[pair]] != pair:
            pairs[live], place[pair], live = pair, live, live + 1
        trace[place[pair]] = 1
        for i in range(live):
            flat[pairs[i]] += change * trace[i]
            trace[i] *= fade
        if step % 64 == 0:  # traces are dropped before they turn denormal, which is slow
            kept = 0
            for i in range(live):
                if trace[i] > 1e-20:
                    pairs[kept], trace[kept], place[pairs[i]], kept = pairs[i], trace[i], kept, kept + 1
            live = kept
        s, a, length, earned = outcome >> 1, following, length + 1, earned + reward
        if outcome & 1 or length >= time_limit:
            curve[step * POINTS // steps, 0] += earned
            curve[step * POINTS // steps, 1] += 1
            s, a, length, earned, live = start, choose(q, start), 0, 0.0, 0


@over_all_runs
def dyna_q(q, curve, moves, pays, start, slip, time_limit, steps, planning_steps):
    """With a model that counts up to three outcomes of each action, as rljax's does."""
    seen, counts = np.zeros((q.size, 3), np.int32), np.zeros((q.size, 3), np.int32)
    means, tried = np.zeros((q.size, 3), np.float32), np.zeros(q.size, np.int32)
    s, length, earned, known = start, 0, 0.0, 0
    for step in range(steps):
        a = choose(q, s)
        way = slipped(a, slip)
        outcome, reward, pair, k = moves[s, way], pays[s, way], 4 * s + a, 0
        learn(q, s, a, reward, outcome)
        if counts[pair, 0] == 0:
            tried[known], known = pair, known + 1
        while counts[pair, k] and seen[pair, k] != outcome:
            k += 1
        seen[pair, k], counts[pair, k] = outcome, counts[pair, k] + 1
        means[pair, k] += (reward - means[pair, k]) / counts[pair, k]
        for _ in range(planning_steps):
            draw = known * np.random.random()
            pair = tried[int(draw)]
            share = (draw - int(draw)) * (counts[pair, 0] + counts[pair, 1] + counts[pair, 2])
            k = int(share >= counts[pair, 0]) + int(share >= counts[pair, 0] + counts[pair, 1])
            learn(q, pair >> 2, pair & 3, means[pair, k], seen[pair, k])
        s, length, earned = outcome >> 1, length + 1, earned + reward
        if outcome & 1 or length >= time_limit:
            curve[step * POINTS // steps, 0] += earned
            curve[step * POINTS // steps, 1] += 1
            s, length, earned = start, 0, 0.0


@over_all_runs
def counting_ucb(q, curve, moves, pays, start, slip, time_limit, steps, weight):
    """Q-learning with UCB, and step sizes of 1 / n^0.8."""
    tries, bounds = np.zeros(q.shape, np.float32), np.zeros((1, 4), np.float32)
    s, length, earned = start, 0, 0.0
    for window in range(POINTS):
        for _ in range(steps // POINTS):
            log = np.log(tries[s, 0] + tries[s, 1] + tries[s, 2] + tries[s, 3] + np.float32(1))
            for a in range(4):
                bounds[0, a] = q[s, a] + np.float32(weight) * np.sqrt(log / tries[s, a]) if tries[s, a] else 1e30
            a = greedy(bounds, 0)
            way = slipped(a, slip)
            outcome, reward = moves[s, way], pays[s, way]
            tries[s, a] += 1
            target = reward if outcome & 1 else reward + GAMMA * best_value(q, outcome >> 1)
            q[s, a] += np.exp(np.float32(-0.8) * np.log(tries[s, a])) * (target - q[s, a])
            s, length, earned = outcome >> 1, length + 1, earned + reward
            if outcome & 1 or length >= time_limit:
                curve[window, 0] += earned
                curve[window, 1] += 1
                s, length, earned = start, 0, 0.0


@inline
def _tiled_choice(weights, position, speed, features, values):
    """Fills in the 8 features and the values, and gives an action. A fourth column, never chosen, aligns the rows."""
    across = min(int((position + np.float32(1.2)) * np.float32(64 / 1.8)), 63)
    up = min(int((speed + np.float32(0.07)) * np.float32(64 / 0.14)), 63)
    left = none = right = np.float32(0)
    for grid in range(8):
        features[grid] = row = np.uint32(81 * grid + 9 * ((across + grid) >> 3) + ((up + (3 * grid & 7)) >> 3))
        left, none, right = left + weights[row, 0], none + weights[row, 1], right + weights[row, 2]
    values[0, 0], values[0, 1], values[0, 2] = left, none, right
    return int(3 * np.random.random()) if np.random.random() < 0.01 else greedy(values, 0)


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def linear_sarsa(runs, steps):
    """Mountain car, with `linear-sarsa`'s defaults."""
    tables, curves = np.zeros((runs, 8 * 81, 4), np.float32), np.zeros((runs, POINTS, 2))
    for run in numba.prange(runs):
        np.random.seed(run)
        weights, values, length = tables[run], np.full((1, 4), -1e30, np.float32), 0
        now, ahead = np.zeros(8, np.uint32), np.zeros(8, np.uint32)
        position, speed, action = np.float32(0), np.float32(0), 0
        for step in range(steps):
            if length == 0:
                position, speed = np.float32(-0.6 + 0.2 * np.random.random()), np.float32(0)
                action = _tiled_choice(weights, position, speed, now, values)
            speed += np.float32(0.001) * np.float32(action - 1) - np.float32(0.0025) * np.cos(np.float32(3) * position)
            speed = min(max(speed, np.float32(-0.07)), np.float32(0.07))
            position, length = min(max(position + speed, np.float32(-1.2)), np.float32(0.6)), length + 1
            speed = np.float32(0) if position == np.float32(-1.2) and speed < 0 else speed
            following, arrived = _tiled_choice(weights, position, speed, ahead, values), position >= 0.5
            error = np.float32(-1) if arrived else GAMMA * values[0, following] - np.float32(1)
            for grid in range(8):
                error -= weights[now[grid], action]
            for grid in range(8):
                weights[now[grid], action] += np.float32(0.3 / 8) * error
                now[grid] = ahead[grid]
            action = following
            if arrived or length >= 200:
                curves[run, step * POINTS // steps, 0] -= length
                curves[run, step * POINTS // steps, 1] += 1
                length = 0
    return tables, curves
