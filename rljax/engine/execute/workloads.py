"""A group of runs made ready to train: its answers, its block shape and its compiled programs."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import jax
import numpy as np

from rljax.base.errors import UsageError
from rljax.base.trees import Arrays, byte_size
from rljax.compiler import device
from rljax.compiler.kernels import PLATFORMS
from rljax.compiler.program import Unsupported
from rljax.compiler.reducing import MATRICES
from rljax.engine.exact.answers import Answer, Answers
from rljax.engine.exact.scoring import SCORED, score
from rljax.engine.execute import programs, shapes
from rljax.engine.execute.stages import Inputs, Stages
from rljax.engine.plan.design import Options
from rljax.engine.plan.groups import Group, Stack
from rljax.protocol import Agent, Env, is_built_in
from rljax.run.budget import EpisodeBudget
from rljax.run.checks import Highest, title
from rljax.run.rollout import EVAL_EPISODES
from rljax.settings import declared, shown

_TRIAL_RUNS = 33


class Workload:
    """Making one only traces. `solve`, then `compile`, do the slow work."""

    def __init__(self, group: Group, options: Options, occasion: object = None, kind: type[Stages] = Stages) -> None:
        env, agent = group.envs[0], group.agents[0]
        self.group, self.keeps_state = group, options.keep_state
        # The tables cannot score a policy that remembers.
        finite = group.finite and not jax.tree.leaves(jax.eval_shape(lambda: agent.initial_carry(env.spec)))
        self.exact = options.exact and finite
        self.predicts = agent.estimates == "v"
        scored = self.exact and not self.predicts
        if options.regret_curve and not self.exact:
            raise UsageError(
                "a regret curve needs a finite MDP, exact scores and an agent with no memory; leave out regret_curve"
            )
        if options.regret_curve and options.episodes and (agent.parallel_envs or 1) > 1:
            raise UsageError("a regret curve by episode needs num_envs=1; set that, or give steps")
        if options.online_regret and not group.finite:
            raise UsageError("online regret needs a finite MDP, whose optimum is known; leave out online_regret")
        evaluations = options.eval_episodes
        if evaluations is None:
            evaluations = 0 if finite and not options.eval_curve else EVAL_EPISODES
        if options.eval_curve and not evaluations:
            raise UsageError("an evaluation curve needs eval_episodes above 0")
        is_ours = is_built_in(env) and is_built_in(agent) and not _has_code(agent)
        stages = kind(
            scored,
            scored and options.regret_curve,
            evaluations,
            options.eval_curve,
            options.keep_agents,
            None if is_ours else occasion or object(),
        )
        truth = (np.zeros(env.spec.num_states or 0, np.float32),) * 2 if self.exact and self.predicts else None
        leaves, structure = jax.tree.flatten(Inputs(env, agent, truth, group.seeds[0], group.twins[0]))
        shared = group.stack.shared + (False,) * (len(leaves) - len(group.stack.shared))
        budget_leaves, budget_structure = jax.tree.flatten(group.budget)
        self.layout = programs.Layout(
            stages, structure, _shapes(leaves), shared, budget_structure, _shapes(budget_leaves)
        )
        self.state_shapes, self.output_shapes = programs.shapes_of_one_run(self.layout)
        self.why_xla = "it has a network" if agent.has_network else None
        """Why its training is not a kernel, if it is not."""
        if not agent.has_network and isinstance(
            made := programs.kernel(self.layout, "advance", device.platform()), str
        ):
            self._fall_back(made)
        self._programs: dict[str, Any] = {}
        self._answers: Stack | None = None
        self.segments = 1
        """How many segments a call to `advance` takes; the scheduler adjusts it."""

    @property
    def path(self) -> str:
        """How it is compiled, for the record."""
        return "kernel" if self.why_xla is None else f"XLA, as {self.why_xla}"

    def _fall_back(self, reason: str) -> None:
        self.why_xla = reason
        if self.group.envs[0].spec.num_states is not None and device.platform() in PLATFORMS:
            names = f"{title(self.group.agents[0])} in {title(self.group.envs[0])}"
            warnings.warn(f"{names} goes through XLA, which is slower than a kernel, as {reason}", stacklevel=1)

    @property
    def kept_bytes(self) -> int:
        """What the results hold for one run."""
        outputs = [shape for name, shape in self.output_shapes.items() if name not in SCORED]
        return byte_size(outputs) + byte_size(self.state_shapes) * self.keeps_state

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
        by_kernel = self.why_xla is None
        alone = not by_kernel and (self.group.agents[0].has_network or self.why_xla == MATRICES)
        self.shape = shapes.block_shape(self._runs, self.state_shapes, self.run_bytes, memory, by_kernel, alone)

    @property
    def block_bytes(self) -> int:
        return self.shape.tiles * self.shape.width * self.run_bytes

    def solve(self, answers: Answers, progress: Callable[[int], None]) -> None:
        self._answers = Stack(answers.of(self.group, progress)) if self.exact else None

    def compile(self, pool: Executor) -> list[Future[None]]:
        """Start compiling, and return the futures."""
        if self.why_xla is None and device.on_gpu() and not self._programs:
            self._check_card()
        return [
            pool.submit(self._compile, name, programs.prepared(self.layout, self.shape, name, self.why_xla is None))
            for name in programs.NAMES
        ]

    def _compile(self, name: str, prepared: Callable[[], programs.Program]) -> None:
        try:
            self._programs[name] = prepared()
        except jax.errors.JaxRuntimeError as error:
            # A TPU pads arrays to tiles of 8 x 128, and finds out while compiling that they do not fit.
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            self._programs[name] = None

    def _check_card(self) -> None:
        rows = np.arange(min(self.group.num_runs, _TRIAL_RUNS))
        shared, own = self.inputs(rows)
        try:
            programs.check_card(self.layout, (shared, self._budget()), own, len(rows))
        except Unsupported as reason:
            self._fall_back(str(reason))
            self.fit(self._runs, self._memory, self.run_bytes)

    def refit(self) -> bool:
        """Shrink the block if the compiler's scratch space makes it too large. Returns whether it changed."""
        before, runs = self.shape, self.shape.tiles * self.shape.width
        if None in self._programs.values():
            self.fit(self._runs, self._memory, 2 * max(self.run_bytes, self._memory // (runs * device.workers())))
            return True
        scratch = max(program.temporary_bytes for program in self._programs.values())
        scratch = scratch * jax.local_device_count() // runs
        if self.why_xla is None and device.on_cpu():
            made = programs.kernel(self.layout, "advance", "cpu")
            assert isinstance(made, programs.StageKernel)
            scratch += made.kernel.scratch_bytes * made.kernel.width(before.width, 1) // before.width
        self.fit(
            self._runs, self._memory, max(self.run_bytes, byte_size([self.state_shapes, self.output_shapes]) + scratch)
        )
        return self.shape != before

    def inputs(self, rows: np.ndarray) -> tuple[list[Any], list[Any]]:
        """The shared and the other leaves of the `Inputs` of a block."""
        configs, seeds = np.divmod(rows, len(self.group.seeds))
        leaves = self.group.stack.take(configs)
        if self._answers is not None and self.predicts:
            _, v, counted = Answer(*self._answers.take(configs))
            shape = (*rows.shape, v.shape[-1])
            leaves += [np.broadcast_to(v, shape), np.broadcast_to(counted / counted.sum(axis=-1, keepdims=True), shape)]
        elif self.exact and self.predicts:  # a trial, before the answers are known
            leaves += [np.ones((*rows.shape, *self.layout.leaves[len(leaves)].shape))] * 2
        leaves += [self.group.seeds[seeds], self.group.twins[configs]]
        return self.layout.split(
            [np.asarray(leaf, like.dtype) for leaf, like in zip(leaves, self.layout.leaves, strict=True)]
        )

    def call(self, name: str, inputs: tuple[list[Any], list[Any]], *own: Any) -> Any:
        """Run one of the three programs on a block."""
        extra = (np.int32(self.segments),) if name == "advance" else ()
        return self._programs[name].call((inputs[0], self._budget(), *extra), inputs[1], *own)

    def _budget(self) -> Any:
        return jax.tree.map(lambda leaf: np.asarray(leaf, np.int32), self.group.budget)

    def finished(self, rows: np.ndarray, outputs: Arrays, progress: Callable[[int], None]) -> Arrays:
        """The outputs of some runs, checked and scored."""
        highest = Highest(outputs.pop("highest.state"), outputs.pop("highest.action"))
        env = self.group.envs[0]
        excused = outputs["column.diverged"] & highest.is_only_illegal(env.spec)
        for run in np.flatnonzero(highest.is_wrong(env.spec) & ~excused)[:1]:
            config = rows[run] // len(self.group.seeds)
            names = (_with_settings(each[config]) for each in (self.group.envs, self.group.agents))
            raise Highest(highest.state[run], highest.action[run]).error(env.spec, *names)
        budget, fewest = self.group.budget, outputs["column.episodes"][~outputs["column.diverged"]]
        if isinstance(budget, EpisodeBudget) and (fewest < budget.episodes).any():
            raise UsageError(budget.why_unmet(int(fewest.min())))
        if self._answers is None or self.predicts:
            return outputs
        configs = rows // len(self.group.seeds)
        return score(self.group, self._answers, configs, outputs, self.shape.tiles * self.shape.width, progress)


def _has_code(agent: Agent) -> bool:
    return any(
        callable(value) and value is not getattr(type(agent), name, None)
        for name, value in vars(agent).items()
        if name != "kind"
    )


def _with_settings(subject: Env | Agent) -> str:
    changed = [
        f"{name}={shown(subject, name)}"
        for name, field in declared(subject).items()
        if getattr(subject, name) != field.default
    ]
    return title(subject) + f"({', '.join(changed)})" * bool(changed)


def _shapes(leaves: list[Any]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(np.shape(x), jax.dtypes.canonicalize_dtype(np.result_type(x))) for x in leaves)
