"""What the learners with networks share: their settings, their network and their gradient step."""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from rljax import networks, schedules, spaces
from rljax.base.errors import UsageError, unknown
from rljax.protocol import Agent, Spec
from rljax.settings import code_setting, count, flag, number, one_of, positive, setting, widths

OPTIMIZERS = ("adam", "adamw", "adagrad", "adabelief", "lion", "nadam", "radam", "rmsprop", "sgd")


def _network(value: Any) -> Any:
    if value is not None and not isinstance(value, nn.Module):
        raise ValueError("an instance of a Linen module")
    return value


def _optimizer(value: Any) -> Any:
    if isinstance(value, str) and value not in OPTIMIZERS:
        raise unknown("optimizer", value, OPTIMIZERS)
    if not (isinstance(value, str | optax.GradientTransformation) or callable(value)):
        raise ValueError("the name of an Optax optimiser, a function of the learning rate, or an optimiser")
    return getattr(optax, value) if isinstance(value, str) else value


class Deep(Agent):
    """A learner whose network is trained by gradients, on several environments at once."""

    has_network: ClassVar[bool] = True

    learning_rate: float = setting(5e-4, number(0), "the optimiser's step size")
    learning_rate_end: float | None = setting(None, number(0), "if set, learning_rate moves in a straight line to this")
    learning_rate_steps: int = setting(200_000, count(), "steps that learning_rate takes to reach learning_rate_end")
    max_grad_norm: float | None = setting(None, positive, "if set, longer gradients are shortened to this")
    hidden: tuple[int, ...] = setting((64, 64), widths, "widths of the hidden layers, as 64x64", static=True)
    activation: str = setting("relu", one_of("relu", "tanh"), "relu or tanh, after each of them", static=True)
    convolve: bool = setting(True, flag, "whether images go through convolutions first", static=True)
    num_envs: int = setting(8, count(1, 2**20), "environments that a run steps together", static=True)
    network: nn.Module | None = code_setting(None, _network, "a Linen module in place of the built-in network")
    optimizer: Any = code_setting(
        optax.adam, _optimizer, f"one of {', '.join(OPTIMIZERS)}; in Python, any that needs only gradients"
    )

    @property
    def parallel_envs(self) -> int:
        return self.num_envs

    def check(self, spec: Spec) -> None:
        rate_is_set = isinstance(self.learning_rate, float) and self.learning_rate != type(self).learning_rate
        if not callable(self.optimizer) and (rate_is_set or self.learning_rate_end is not None):
            raise UsageError("a built optimiser ignores learning_rate; pass a function of it, as optimizer=optax.adam")
        shaping = ("hidden", "activation", "convolve", "dueling", "noisy", "recurrent")
        changed = [name for name in shaping if getattr(self, name, None) != getattr(type(self), name, None)]
        if self.network is not None and changed:
            raise UsageError(f"{changed[0]} shapes the built-in network; leave it out when you pass your own")

    def built_in_network(self, space: Any, num_states: int | None, outputs: int, **options: Any) -> nn.Module:
        options = {"hidden": self.hidden, "activation": self.activation, **options}
        if self.convolve and any(len(box.shape) == 3 for box in spaces.boxes(space)):
            return networks.ConvNet(outputs, **options)
        return networks.MLP(outputs, num_states=num_states, **options)

    def inputs(self, spec: Spec, obs: Any) -> Any:
        """A batch of observations as the network takes them. A user's own gets numbered states one-hot."""
        one_hot = self.network is not None and spec.num_states is not None
        return jax.nn.one_hot(obs, spec.num_states or 0, dtype=jnp.float32) if one_hot else obs

    def learning_rate_at(self, step: Any) -> Any:
        return schedules.ramp(step, self.learning_rate, self.learning_rate_end, self.learning_rate_steps)

    def optimizer_at(self, step: Any) -> optax.GradientTransformation:
        optimizer = self.optimizer(self.learning_rate_at(step)) if callable(self.optimizer) else self.optimizer
        if self.max_grad_norm is None:
            return optimizer
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optimizer)

    def descend(
        self, loss: Callable[[Any], tuple[jax.Array, Any]], variables: Any, opt_state: Any, step: jax.Array
    ) -> tuple[Any, Any, Any]:
        """One step down `loss(variables)`, which also gives something else. Returns variables, opt_state and that."""
        weights, optimizer = trained(variables), self.optimizer_at(step)
        grads, other = jax.grad(lambda weights: loss({**variables, **weights}), has_aux=True)(weights)
        try:
            changes, opt_state = optimizer.update(grads, _with_rates_of(optimizer.init(weights), opt_state), weights)
        except TypeError as error:
            if "keyword-only" not in str(error):
                raise
            raise UsageError("this optimiser needs more than gradients; choose another, such as optax.adam") from error
        return {**variables, **optax.apply_updates(weights, changes)}, opt_state, other


def trained(variables: Any) -> Any:
    """Other collections, such as constants or batch statistics, are not the optimiser's to change."""
    return {"params": variables["params"]}


def check_outputs(outputs: Any, wanted: tuple[int, ...], what: str) -> None:
    """Of a network on one observation."""
    if getattr(outputs, "shape", None) != (1, *wanted):
        found, shape = getattr(outputs, "shape", type(outputs).__name__), ", ".join(["batch", *map(str, wanted)])
        raise UsageError(f"the network's {what} for one observation have shape {found}; it must return [{shape}]")


def _with_rates_of(fresh: Any, opt_state: Any) -> Any:
    """`optax.inject_hyperparams` keeps the learning rate in the state, where a schedule would never reach it."""

    def renewed(old: Any, new: Any) -> Any:
        return old._replace(hyperparams=new.hyperparams) if hasattr(old, "hyperparams") else old

    return jax.tree.map(renewed, opt_state, fresh, is_leaf=lambda part: hasattr(part, "hyperparams"))
