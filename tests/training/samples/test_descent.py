"""The order in which rows are drawn."""

import numpy as np
import pytest

from nfconstraint.training.samples.descent import _in_turn


@pytest.mark.parametrize("size", [5, 12, 31])
def test_rows_that_take_turns_come_equally_often_in_any_whole_passes(size):
    picks = _in_turn(size, (3, 4), np.random.default_rng(0))
    stream = np.concatenate([next(picks).ravel() for _ in range(10)])
    assert (np.bincount(stream[7 : 7 + 2 * size]) == 2).all()
