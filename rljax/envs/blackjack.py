"""Blackjack with an endless deck, as exact tables."""

import functools
import itertools
from collections import Counter
from typing import Any

import numpy as np

from rljax.envs.finite.world import FiniteEnv
from rljax.mdp import MDP

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_NATURAL, _BUST = (21, "natural"), 22
Hand = tuple[int, Any]
"""Its total, and whether an ace counts as 11 in it."""


def blackjack() -> FiniteEnv:
    """The book's example 5.1, as Gymnasium's Blackjack-v1: stick or hit.

    A state's name is Gymnasium's (total, dealer's card, usable ace), but for a natural: (21, card, "natural").
    """
    hands: list[Hand] = [*((total, 0) for total in range(4, 22)), *((total, 1) for total in range(12, 22)), _NATURAL]
    table = {
        (hand[0], shown, hand[1]): {"stick": _sticking(hand, shown), "hit": _hitting(hand, shown)}
        for hand, shown in itertools.product(hands, _CARDS)
    }
    start: dict[Any, float] = Counter()  # type: ignore[assignment]
    for first, second, shown in itertools.product(_CARDS, repeat=3):
        total, ace = _NATURAL if {first, second} == {1, 10} else _with(_with((0, 0), first), second)
        start[total, shown, ace] += _CARDS[first] * _CARDS[second] * _CARDS[shown]
    return FiniteEnv.from_mdp(MDP.from_outcomes(table, dict(start)))


def _with(hand: Hand, card: int) -> Hand:
    low, has_ace = hand[0] - 10 * bool(hand[1]) + card, bool(hand[1]) or card == 1
    return (low + 10, 1) if has_ace and low <= 11 else (low, 0)


def _hitting(hand: Hand, shown: int) -> list[tuple[Any, ...]]:
    drawn = ((_with(hand, card), chance) for card, chance in _CARDS.items())
    return [(p, (min(total, 21), shown, ace), -float(total > 21), total > 21) for (total, ace), p in drawn]


def _sticking(hand: Hand, shown: int) -> list[tuple[Any, ...]]:
    if hand == _NATURAL:  # it loses nothing, and draws only with another
        draw = {1: _CARDS[10], 10: _CARDS[1]}.get(shown, 0)
        chances = [1 - draw, draw, 0]
    else:
        ends = _dealers_totals(_with((0, 0), shown))
        chances = [ends[: hand[0]].sum() + ends[_BUST], ends[hand[0]], ends[hand[0] + 1 : _BUST].sum()]
    return [(p, (hand[0], shown, hand[1]), reward, True) for p, reward in zip(chances, (1, 0, -1), strict=True)]


@functools.cache
def _dealers_totals(hand: Hand) -> Any:
    """The chance of each final total, drawing until 17."""
    if hand[0] >= 17:
        return np.eye(_BUST + 1)[min(hand[0], _BUST)]
    return sum(chance * _dealers_totals(_with(hand, card)) for card, chance in _CARDS.items())
