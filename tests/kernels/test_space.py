import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError
from harness.kernels.space import VariantSpace
from tests.kernels.building import bundled_kernel


@pytest.mark.parametrize(("name", "size"), [("mm", 647_360), ("stencil", 56_700)])
def test_the_papers_spaces_are_counted(name, size):
    assert bundled_kernel(name).space().size == size


def test_a_space_too_large_to_list_is_sampled_repeatably():
    space = bundled_kernel("lu").space()
    points = space.sample(2000, seed=1)
    assert space.size == 10 * (34 * 34 * 10) ** 2 * 8 * 7
    assert len({tuple(point.values()) for point in points}) == 2000
    assert all(map(space.valid, points))
    assert points == space.sample(2000, seed=1) != space.sample(2000, seed=2)


def test_the_draw_is_uniform_over_points_and_not_over_tiles():
    drawn = Counter(point["ti"] for point in bundled_kernel("mm").space().sample(34_000, seed=0))
    for tile, unrolls in {2: 1, 4: 2, 8: 3, 16: 4, 1024: 4}.items():
        assert drawn[tile] == pytest.approx(1000 * unrolls, rel=0.1)


values = st.lists(st.integers(1, 9), min_size=1, max_size=4, unique=True)


@given(values, values, values, values)
def test_a_whole_sample_is_the_filtered_product(a, b, c, d):
    axes = {"a": [0, *a], "b": b, "c": [10, *c], "d": d}
    space = VariantSpace(axes, ["a % b == 0", "not c <= b"])
    expected = {p for p in itertools.product(*axes.values()) if p[0] % p[1] == 0 and p[2] > p[1]}
    assert sorted(tuple(p.values()) for p in space.sample(10**4, seed=0)) == sorted(expected)
    assert space.size == len(expected)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("tile > 4", "no values of tile meet"),
        ("tiel > 1", "did you mean 'tile'"),
        ("tile.bit_length() > 1", "is not supported"),
        ("tile ** 99 > 1", "is not supported"),
        ("tile % 0 == 1", "divides by zero"),
        ("tile >", "the constraint"),
    ],
)
def test_a_bad_constraint_is_named(constraint, message):
    with pytest.raises(ConfigError, match=message):
        VariantSpace({"tile": [2, 4]}, [constraint])


def test_too_many_linked_combinations_are_refused():
    with pytest.raises(ConfigError, match="past the limit"):
        VariantSpace(dict.fromkeys("abcd", range(100)), ["a + b + c + d > 0"])
