"""A group of runs made ready to train: its answers, its block shape and its compiled programs."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from rljax.budget import EpisodeBudget
from rljax.engine import programs, tiling
from rljax.engine.answers import Answer, Answers
from rljax.engine.design import Options
from rljax.engine.groups import Group, Stack
from rljax.engine.kernels import Arrays, Inputs, Kernels
from rljax.engine.scoring import SCORED, score
from rljax.errors import UsageError
from rljax.trees import byte_size

EVAL_EPISODES = 16


class Workload:
    """Making one only traces. `solve`, then `compile`, do the slow work."""

    def __init__(self, group: Group, options: Options) -> None:
        env, agent = group.envs[0], group.agents[0]
        self.group = group
        self.exact = options.exact and group.finite
        self.predicts = agent.estimates == "v"
        scored = self.exact and not self.predicts
        if options.regret_curve and not self.exact:
            raise UsageError("a regret curve needs a finite MDP and exact scores; leave out regret_curve")
        if options.regret_curve and options.episodes and (agent.parallel_envs or 1) > 1:
            raise UsageError("a regret curve by episode needs num_envs=1; set that, or give steps")
        evaluations = (0 if group.finite else EVAL_EPISODES) if options.eval_episodes is None else options.eval_episodes
        kernels = Kernels(scored, scored and options.regret_curve, evaluations, options.keep_agents)
        truth = (np.zeros(env.spec.num_states or 0, np.float32),) * 2 if self.exact and self.predicts else None
        leaves, structure = jax.tree.flatten(Inputs(env, agent, truth, group.seeds[0], group.twins[0]))
        shared = group.stack.shared + (False,) * (len(leaves) - len(group.stack.shared))
        budget_leaves, budget_structure = jax.tree.flatten(group.budget)
        self.layout = programs.Layout(
            kernels, structure, _shapes(leaves), shared, budget_structure, _shapes(budget_leaves), jax.enable_x64.value
        )
        self.state_shapes, self.output_shapes = programs.shapes_of_one_run(self.layout)
        self.segments = 1
        """How many segments a call to `advance` takes; the scheduler adjusts it."""

    @property
    def kept_bytes(self) -> int:
        """What the results hold for one run."""
        return byte_size({name: shape for name, shape in self.output_shapes.items() if name not in SCORED})

    @property
    def output_names(self) -> set[str]:
        """Of the arrays that its finished runs have."""
        names = set(self.output_shapes)
        if "policy" in names:
            names |= {"column.regret", *(["column.q_error"] if self.group.agents[0].estimates == "q" else [])}
        return (names | ({"curve.regret"} if "curve.greedy" in names else set())) - set(SCORED)

    def fit(self, runs: int, memory: int, run_bytes: int | None = None) -> None:
        """Choose the block shape for `runs` runs. A run holds its state twice, its inputs and its outputs."""
        state, inputs = byte_size(self.state_shapes), byte_size(self.layout.split(self.layout.leaves)[1])
        self.run_bytes = run_bytes or 2 * state + inputs + byte_size(self.output_shapes)
        self._runs, self._memory = max(1, runs), memory
        self.shape = tiling.block_shape(self._runs, self.state_shapes, self.run_bytes, self.group.agents[0], memory)

    @property
    def block_bytes(self) -> int:
        return self.shape.tiles * self.shape.width * self.run_bytes

    def solve(self, answers: Answers, progress: Callable[[int], None]) -> None:
        self._answers = Stack(answers.of(self.group, progress)) if self.exact else None

    def compile(self, pool: Executor) -> list[Any]:
        """Start compiling, and return the futures."""
        return [
            pool.submit(programs.compiled, self.layout, self.shape, name) for name in ("advance", "start", "measure")
        ]

    def refit(self) -> bool:
        """Shrink the block if the compiler's scratch space makes it too large. Returns whether it changed."""
        scratch = programs.scratch_bytes(self.layout, self.shape) * jax.local_device_count()
        before, runs = self.shape, self.shape.tiles * self.shape.width
        needed = byte_size([self.state_shapes, self.output_shapes]) + scratch // runs
        self.fit(self._runs, self._memory, max(self.run_bytes, needed))
        return self.shape != before

    def inputs(self, rows: np.ndarray) -> tuple[list[Any], list[Any]]:
        """The shared and the other leaves of the `Inputs` of a block."""
        configs, seeds = np.divmod(rows, len(self.group.seeds))
        leaves = self.group.stack.take(configs)
        if self._answers is not None and self.predicts:
            _, v, counted = Answer(*self._answers.take(configs))
            shape = (*rows.shape, v.shape[-1])
            leaves += [np.broadcast_to(v, shape), np.broadcast_to(counted / counted.sum(axis=-1, keepdims=True), shape)]
        leaves += [self.group.seeds[seeds], self.group.twins[configs]]
        return self.layout.split(
            [np.asarray(leaf, like.dtype) for leaf, like in zip(leaves, self.layout.leaves, strict=True)]
        )

    def call(self, name: str, inputs: tuple[list[Any], list[Any]], *own: Any) -> Any:
        """Run one of the three programs on a block."""
        budget = [np.asarray(leaf, np.int32) for leaf in jax.tree.leaves(self.group.budget)]
        common = inputs[0], jax.tree.unflatten(self.layout.budget_structure, budget)
        extra = (np.int32(self.segments),) if name == "advance" else ()
        return programs.compiled(self.layout, self.shape, name)((*common, *extra), inputs[1], *own)

    def finished(self, rows: np.ndarray, outputs: Arrays, progress: Callable[[int], None]) -> Arrays:
        """The outputs of some runs, checked and scored."""
        budget, fewest = self.group.budget, outputs["column.episodes"][~outputs["column.diverged"]]
        if isinstance(budget, EpisodeBudget) and (fewest < budget.episodes).any():
            raise UsageError(budget.why_unmet(int(fewest.min())))
        if self._answers is None or self.predicts:
            return outputs
        configs = rows // len(self.group.seeds)
        return score(self.group, self._answers, configs, outputs, self.shape.tiles * self.shape.width, progress)


def _shapes(leaves: list[Any]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(np.shape(x), jax.dtypes.canonicalize_dtype(np.result_type(x))) for x in leaves)
