"""The folds that `cv` and `groups` give."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold, LeaveOneGroupOut, TimeSeriesSplit

from kernpress.data.groups import Groups, create_folds

LABELS = np.arange(12) % 3
TARGETS, GROUPS = np.zeros((12, 1)), Groups.from_labels(LABELS, 12)


class UndeclaredGroupSplitter(KFold):
    def split(self, X, y, groups):
        return LeaveOneGroupOut().split(X, y, groups)


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), KFold(3)], ids=repr)
def test_a_splitter_without_a_use_for_groups_does_not_warn(splitter):
    folds = create_folds(splitter, TARGETS, GROUPS, False)
    for (_, actual), (_, expected) in zip(folds, splitter.split(TARGETS), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("splitter", [3, LeaveOneGroupOut(), UndeclaredGroupSplitter()], ids=repr)
def test_a_splitter_that_reads_groups_receives_them(splitter):
    folds = create_folds(splitter, TARGETS, GROUPS, False)
    assert sorted(LABELS[test].tolist() for _, test in folds) == [[0] * 4, [1] * 4, [2] * 4]
