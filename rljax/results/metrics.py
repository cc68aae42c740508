"""What can rank runs: a metric's name, its direction and its meaning in words."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from rljax.base.errors import UsageError, unknown
from rljax.results.windows import BY_EPISODE, BY_STEP, DISCOUNTED
from rljax.run.episodes import SCORE_DISCOUNT

COLUMNS = (  # noqa: SIM905
    "steps episodes score mean_return final_return mean_reward final_reward mean_length regret q_error value_error "
    "online_regret greedy_return diverged untrained"
).split()
AT_OWN_DISCOUNT = ("regret", "q_error", "value_error")
"""These mean something else at each discount."""
OF_EPISODES = ("mean_return", "final_return", "mean_length", "return", "length")
SCORES = {
    BY_EPISODE: "reward an episode",
    DISCOUNTED: f"reward an episode (discounted by {SCORE_DISCOUNT})",
    BY_STEP: "reward a step",
}
CURVES = {"return": "return of finished episodes", "length": "steps an episode", "reward": "reward a step"}
CURVES |= {"greedy_return": "return with exploring turned off", "online_regret": "regret so far"}
MEANINGS = {
    "mean_return": "the return of finished episodes, over all training",
    "final_return": "the return of finished episodes in the last tenth of training",
    "mean_reward": "the reward a step, over all training",
    "final_reward": "the reward a step in the last tenth of training",
    "mean_length": "the steps an episode, over all training",
    "greedy_return": "the return of the final policy on fresh episodes, with exploring turned off",
    "regret": "how far the final policy, with exploring turned off, falls short of the exact optimum",
    "online_regret": "all that the best policy would have earned in training, less all that was earned",
    "q_error": "the error of the final action values against the exact ones",
    "value_error": "the error of the final state values against the exact ones",
    "episodes": "the episodes finished",
    "steps": "the steps taken",
}
_NEEDS = {
    "regret": "a finite MDP, exact scores and an agent that learns a policy",
    "q_error": "a finite MDP, exact scores and an agent that learns action values",
    "value_error": "a finite MDP, exact scores and an agent that predicts, such as td",
    "greedy_return": "eval_episodes above 0",
    "online_regret": "online_regret=True (--online-regret)",
}
_LOWER_IS_BETTER = re.compile(r"regret|err(or)?s?(?![a-z])|loss|cost|length|^steps$|^diverged$|^untrained$", re.I)


class Metric(NamedTuple):
    """Written as NAME or area:NAME, with min: or max: in front to choose the direction."""

    text: str
    name: str
    of: str
    """"column", the "end" of a curve or its "area"."""
    sign: int
    """1 if higher is better, and else -1."""

    @classmethod
    def parse(cls, text: str, columns: Collection[str], curves: Collection[str]) -> Self:
        parts = re.fullmatch(r"(?:(min|max):)?(area:)?(.*)", str(text), re.S)
        way, area, name = (None, None, text) if text in columns or parts is None else parts.groups()
        sign = -1 if way == "min" or (way is None and _LOWER_IS_BETTER.search(str(name))) else 1
        if name in columns and not area:
            return cls(text, name, "column", sign)
        if name in curves:
            return cls(text, name, "area" if area else "end", sign)
        if name in columns:
            options = {"regret": "add regret_curve", "greedy_return": "add eval_curve"}
            mend = options.get(name, f"choose from {', '.join(sorted(curves))}")
            raise UsageError(f"this sweep has no curve of {name} to take the area under; {mend}")
        if name in _NEEDS:
            raise UsageError(f"this sweep has no {name}, which needs {_NEEDS[name]}; choose another metric")
        if name in (*MEANINGS, *CURVES, "score"):
            raise UsageError(f"these results were begun by a release that did not record {name}; choose another metric")
        raise unknown("metric", name, [*curves] if area else [*columns, *curves])

    def check_one_discount(self, discounts: Iterable[float]) -> None:
        if self.name in AT_OWN_DISCOUNT and len(set(discounts)) > 1:
            raise UsageError(
                f"{self.name} means something else at each discount; keep to one, or choose another metric"
            )

    def meaning(self, score: str) -> str:
        """In words, given those for the score."""
        height = score if self.name == "score" else CURVES.get(self.name, self.name)
        if self.of == "area":
            return f"the area under the curve of {height}, as its mean height"
        if self.of == "end" or self.name == "score":
            return f"the {height} in the last tenth of training" + ", exploring included" * (self.name == "score")
        return MEANINGS.get(self.name, "")
