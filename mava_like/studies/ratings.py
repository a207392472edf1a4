"""Ratings from a tournament's results."""

import math

import choix
import numpy as np

_MEAN, _SCALE = 1000, 400 / math.log(10)  # Elo's: 400 points more are odds of ten to one.


def ratings(win_rate: np.ndarray, episodes: int) -> np.ndarray:
    """Fits the Bradley-Terry model to all games at once, so that their order has no say.

    Each pair gets one more game, a draw, which keeps a rating finite after only wins.
    """
    wins = (win_rate * episodes + 0.5) * ~np.eye(len(win_rate), dtype=bool)
    return _MEAN + _SCALE * choix.ilsr_pairwise_dense(wins, max_iter=10_000)
