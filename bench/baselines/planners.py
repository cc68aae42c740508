"""Value iteration by pymdptoolbox and by mdpax, on rljax's tables. The end of an episode is one more state."""

from unittest import mock

import jax.numpy as jnp
import numpy as np
from scipy import sparse


def _with_an_end_state(mdp):
    states = mdp.num_states
    successor = np.pad(
        np.where(mdp.terminated, states, mdp.next_state), [(0, 1), (0, 0), (0, 0)], constant_values=states
    )
    probability = np.pad(np.float64(mdp.probability), [(0, 1), (0, 0), (0, 0)], mode="edge")
    return (
        successor,
        probability / probability.sum(axis=-1, keepdims=True),
        np.pad(np.float64(mdp.reward), [(0, 1), (0, 0), (0, 0)]),
    )


def toolbox(mdps, discount, epsilon):
    """A call that gives each MDP's values. Only `run` is timed, as the constructor's checks are slow."""
    from mdptoolbox.mdp import ValueIteration

    solvers = []
    for mdp in mdps:
        successor, probability, reward = _with_an_end_state(mdp)
        size, rows = len(successor), np.repeat(np.arange(len(successor)), successor.shape[2])
        parts = [(probability[:, a].ravel(), (rows, successor[:, a].ravel())) for a in range(mdp.num_actions)]
        matrices = [sparse.csr_matrix(part, (size, size)) for part in parts]
        matrices = matrices if size > 200 else [matrix.toarray() for matrix in matrices]  # whichever is faster
        with mock.patch("mdptoolbox.util.check"), mock.patch.object(ValueIteration, "_boundIter"):
            solvers.append(
                ValueIteration(matrices, (probability * reward).sum(axis=-1), discount, epsilon, max_iter=10**6)
            )

    def solve(solver):
        solver.V, solver.iter = np.zeros(solver.S), 0
        solver.run()
        return np.array(solver.V[:-1])

    return lambda: np.stack([solve(solver) for solver in solvers])


def mdpax(mdps, discount, epsilon):
    """Each MDP has a solver of its own, compiled by the first call. They work in float32, as rljax does here."""
    from mdpax.core.problem import Problem
    from mdpax.solvers.value_iteration import ValueIteration

    class Tables(Problem):
        name = "tables"

        def __init__(self, mdp):
            self.successor, self.probability, self.reward = map(jnp.asarray, _with_an_end_state(mdp))
            super().__init__()

        def _construct_state_space(self):
            return jnp.arange(self.successor.shape[0])[:, None]

        def _construct_action_space(self):
            return jnp.arange(self.successor.shape[1])[:, None]

        def _construct_random_event_space(self):
            return jnp.arange(self.successor.shape[2])[:, None]

        def state_to_index(self, state):
            return state[0]

        def random_event_probability(self, state, action, random_event):
            return self.probability[state[0], action[0], random_event[0]]

        def transition(self, state, action, random_event):
            at = state[0], action[0], random_event[0]
            return self.successor[at][None], self.reward[at]

    options = {
        "gamma": discount,
        "epsilon": epsilon,
        "verbose": 0,
        "jax_double_precision": False,
        "max_batch_size": 2**14,
    }
    solvers = [ValueIteration(Tables(mdp), **options) for mdp in mdps]

    def solve(solver):
        solver.values, solver.iteration = jnp.zeros_like(solver.values), 0
        return np.asarray(solver.solve(10**6).values[:-1])

    return lambda: np.stack([solve(solver) for solver in solvers])
