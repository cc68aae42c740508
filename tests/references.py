"""Plain NumPy answers that share no code with rljax."""

import numpy as np


def outcomes_of(mdp):
    """An MDP's tables in Gymnasium's form: P[s][a] = [(probability, next state, reward, terminated), ...]."""
    columns = [np.asarray(table).tolist() for table in (mdp.probability, mdp.next_state, mdp.reward, mdp.terminated)]
    return [[list(zip(*cell, strict=True)) for cell in zip(*row, strict=True)] for row in zip(*columns, strict=True)]


def dense(table):
    """The [S, A, S] probabilities of going on, and the [S, A] expected rewards."""
    onward, rewards = np.zeros((len(table), len(table[0]), len(table))), np.zeros((len(table), len(table[0])))
    for s, a in np.ndindex(rewards.shape):
        for probability, successor, reward, terminated in table[s][a]:
            onward[s, a, successor] += probability * (not terminated)
            rewards[s, a] += probability * reward
    return onward, rewards


def policy_values(table, policy, discount):
    onward, rewards = dense(table)
    chain = np.einsum("sa,sat->st", policy, onward)
    return np.linalg.solve(np.eye(len(chain)) - discount * chain, (policy * rewards).sum(axis=1))


def optimal_q(table, discount):
    """By policy iteration, for a discount below 1."""
    onward, rewards = dense(table)
    q = rewards
    for _ in range(60):
        q = rewards + discount * onward @ policy_values(table, np.eye(q.shape[1])[q.argmax(axis=1)], discount)
    return q


def greedy(q):
    best = q == q.max(axis=1, keepdims=True)
    return best / best.sum(axis=1, keepdims=True)


def exact_values(chain, rewards):
    """The solution of v = rewards + chain @ v, in whole fractions, so that no rounding can spoil it."""
    size = len(rewards)
    rows = [[(i == j) - chain[i][j] for j in range(size)] + [rewards[i]] for i in range(size)]
    for i in range(size):
        rows[i] = [entry / rows[i][i] for entry in rows[i]]
        for j in range(size):
            if j != i and rows[j][i]:
                rows[j] = [entry - rows[j][i] * above for entry, above in zip(rows[j], rows[i], strict=True)]
    return np.array([float(row[-1]) for row in rows])


def best_values(onward, rewards, discount):
    """v*, by policy iteration. A reward of -inf marks a missing action. At discount 1, every policy must end."""
    states, policy = np.arange(len(rewards)), rewards.argmax(axis=1)
    while True:
        v = np.linalg.solve(np.eye(len(states)) - discount * onward[states, policy], rewards[states, policy])
        q = rewards + discount * onward @ v
        better = q.max(axis=1) > q[states, policy] + 1e-13 * np.abs(v).max()
        if not better.any():
            return v
        policy = np.where(better, q.argmax(axis=1), policy)


def total_rewards(chain, rewards):
    """The sum of a billion steps' rewards, taken as infinite if it is huge."""
    for _ in range(30):
        rewards, chain = rewards + chain @ rewards, chain @ chain
    return np.where(np.abs(rewards) > 1e5, np.copysign(np.inf, rewards), rewards)
