import numpy as np
from numpy.testing import assert_allclose

from mava_like.learning.normalizers import Moments


def test_moments_match_numpy_and_leave_out_what_is_masked():
    values = np.random.default_rng(0).normal(5, 3, (2, 50, 4)).astype(np.float32)
    mask = values[..., 0] > 4
    moments = Moments.initial(4).update(values[0], mask[0]).update(values[1], mask[1])
    assert_allclose(
        [moments.mean, moments.variance], [values[mask].mean(0), values[mask].var(0)], rtol=1e-5
    )
