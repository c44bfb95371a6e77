import numpy as np
import pandas as pd
import pytest

from missdiff.linked.context import association
from missdiff.linked.links import Link
from missdiff.linked.matching import assign, keep_loyal, match, match_by_class, raked, repair
from missdiff.linked.roles import People, Roles
from missdiff.linked.rows import LinkedRows, repeats


def test_each_parent_gets_its_share_of_the_rows_most_like_it():
    rng = np.random.default_rng(0)
    offered, weights = rng.normal(size=(500, 2)), rng.integers(0, 9, 500).astype(float)
    wanted = rng.normal(size=(2 * int(weights.sum()), 2))
    parents, _ = match(wanted, offered, weights, rng)
    assert (np.bincount(parents, minlength=500) == 2 * weights).all()
    assert min(np.corrcoef(wanted[:, j], offered[parents, j])[0, 1] for j in range(2)) > 0.95


@pytest.mark.parametrize(("size", "left"), [(5, 0), (10, 0), (12, 100)])
def test_pairs_are_made_unique_as_far_as_there_are_parents(size, left):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(50), size)
    parents = rng.integers(10, size=len(groups))
    faulty = repair(parents, rng.permutation(len(groups)), 10, lambda own: repeats([groups, own]), rng)
    assert faulty.sum() == left
    assert not repeats([groups[~faulty], parents[~faulty]]).any()


def test_a_group_keeps_as_many_parents_as_its_variety_says():
    groups, variety = np.repeat(np.arange(3), 5), np.repeat([0, 0.5, 1], 5)
    loyal = keep_loyal(np.arange(15), groups, variety, np.random.default_rng(0))
    assert [len(set(loyal[groups == group])) for group in range(3)] == [1, 3, 5]
    assert (loyal // 5 == groups).all()


def test_a_few_labels_get_the_nearest_of_many_parents():
    offered, rng = np.arange(100.0)[:, None], np.random.default_rng(0)
    assert assign(np.array([[90.0], [5.0]]), offered, rng).tolist() == [90, 5]
    assert sorted(assign(np.zeros((3, 1)), offered[:2], rng)) == [-1, 0, 1]


def test_a_row_gets_a_parent_with_the_label_that_it_drew():
    rng = np.random.default_rng(0)
    offered, wanted = (np.column_stack([rng.integers(3, size=n), rng.normal(size=(n, 3))]) for n in (100, 2000))
    wanted[:10, 0] = 3  # which no parent has
    parents, order = match_by_class(wanted, offered, rng.gamma(2, size=100), rng)
    assert (offered[parents, 0] == wanted[:, 0])[10:].all()
    assert np.corrcoef(offered[parents, 1], wanted[:, 1])[0, 1] > 0.7
    assert sorted(order) == list(range(2000))


def test_slots_are_raked_to_what_the_rows_want():
    kinds, wanted = np.array([[0.0], [0.0], [1.0], [1.0]]), np.repeat([[0.0], [1.0]], 50, axis=0)
    weights = raked(np.array([3.0, 0, 2, 4]), wanted, kinds)
    assert weights / weights.sum() == pytest.approx([1 / 2, 0, 1 / 6, 1 / 3])


def test_association_is_near_the_correlation():
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    first, second, apart = (np.digitize(z, [-1, -0.4, 0, 0.4, 1]) for z in (x, 0.6 * x + 0.8 * noise, noise))
    assert association(first, second) == pytest.approx(0.6, abs=0.06)
    assert association(first, apart) < 0.05


@pytest.mark.parametrize(
    ("child", "sizes", "owns"),
    [
        ("payments", [2000] * 3 + [10] * 300, True),
        ("payments", [5] * 12, True),
        ("payments", [200] * 12, False),
        ("customers", [2000] * 3 + [10] * 300, False),
        ("customers", [30] * 100, True),
    ],
)
def test_which_parents_own_their_children(child, sizes, owns):
    keys, link = np.arange(len(sizes)), Link(child, "of", "things", "id")
    frames = {"things": pd.DataFrame({"id": keys}), child: pd.DataFrame({"of": np.repeat(keys, sizes)})}
    roles = Roles.find(child, LinkedRows.of(frames, [link]), {"things": People("things", keys, False)}, (), None)
    assert bool(roles.owner) == owns
