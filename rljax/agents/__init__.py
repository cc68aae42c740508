"""The learners. Each is a frozen dataclass of its settings."""

from typing import Any

from rljax.agents.deep.dqn import DQN
from rljax.agents.deep.ppo import PPO
from rljax.agents.deep.pqn import PQN
from rljax.agents.linear.sarsa import LinearSarsa
from rljax.agents.tabular.actor_critic import ActorCritic
from rljax.agents.tabular.base import QTable, TabularControl
from rljax.agents.tabular.double_q import DoubleQ
from rljax.agents.tabular.dyna_q import DynaQ
from rljax.agents.tabular.expected_sarsa import ExpectedSarsa
from rljax.agents.tabular.monte_carlo import MonteCarlo
from rljax.agents.tabular.n_step_sarsa import NStepSarsa
from rljax.agents.tabular.n_step_td import NStepTD
from rljax.agents.tabular.q_lambda import QLambda
from rljax.agents.tabular.q_learning import QLearning
from rljax.agents.tabular.reinforce import Reinforce
from rljax.agents.tabular.sarsa import Sarsa
from rljax.agents.tabular.sarsa_lambda import SarsaLambda
from rljax.agents.tabular.td import TD
from rljax.base.errors import unknown
from rljax.protocol import Agent
from rljax.settings import configure

__all__ = [
    "BUILT_IN",
    "DQN",
    "PPO",
    "PQN",
    "TD",
    "ActorCritic",
    "DoubleQ",
    "DynaQ",
    "ExpectedSarsa",
    "LinearSarsa",
    "MonteCarlo",
    "NStepSarsa",
    "NStepTD",
    "QLambda",
    "QLearning",
    "QTable",
    "Reinforce",
    "Sarsa",
    "SarsaLambda",
    "TabularControl",
    "make",
]

_CONTROL = (Sarsa, QLearning, ExpectedSarsa, DoubleQ, SarsaLambda, QLambda, NStepSarsa, DynaQ)
BUILT_IN: dict[str, type[Agent]] = {
    cls.name: cls for cls in (*_CONTROL, TD, NStepTD, MonteCarlo, Reinforce, ActorCritic, LinearSarsa, DQN, PPO, PQN)
}


def make(name: str, **settings: Any) -> Agent:
    """A built-in agent by name, with its settings checked."""
    if name not in BUILT_IN:
        raise unknown("agent", name, BUILT_IN)
    return configure(BUILT_IN[name](), settings)
