import pickle

import numpy as np
import pytest
from support import needs

from mava_like.graph.runtime import NotReady


def test_a_file_that_is_gone_is_not_mistaken_for_the_one_in_its_place():
    needs("launchpad")
    from mava_like.launchers.launchpad.shared_file import SharedFile

    old = SharedFile({"a": np.arange(3), "none": np.zeros(0)})
    place = pickle.loads(pickle.dumps(old))
    assert place.open(1)["a"].tolist() == [0, 1, 2]
    del old
    with pytest.raises(NotReady):
        place.open(1)
    new = SharedFile({"a": np.ones(3)})
    assert new._path == place._path
    with pytest.raises(NotReady):
        place.open(1)
