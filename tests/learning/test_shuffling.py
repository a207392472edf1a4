import numpy as np
import pytest

from mava_like.learning.shuffling import random_orders


@pytest.mark.parametrize("rows", [1, 2, 6, 97, 4096, 300_000])
def test_each_epoch_visits_each_row_once(rows):
    orders = np.asarray(random_orders(np.uint32([1, 2]), 4, rows))
    np.testing.assert_array_equal(np.sort(orders), np.tile(np.arange(rows), (4, 1)))
    assert rows < 97 or len({tuple(order[:4]) for order in orders}) == 4
