import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from harness.report.thinning import shares, thin


@given(st.integers(0, 2**32), st.integers(1, 5000), st.integers(2, 400), st.integers(1, 6))
def test_every_peak_dip_and_gap_is_kept(seed, count, limit, pieces):
    rng = np.random.default_rng(seed)
    steps_s = np.ones(count)
    steps_s[rng.integers(count, size=3)] = 50
    time_s, values = np.cumsum(steps_s), rng.normal(size=count)
    cuts = np.sort(rng.integers(count + 1, size=pieces - 1))

    line = thin(zip(np.split(time_s, cuts), np.split(values, cuts), strict=True), count, limit, 3)

    drawn = ~np.isnan(line.values)
    assert drawn.sum() <= limit + 6 * pieces + 6
    assert (np.diff(line.time_s) >= 0).all()
    assert (values[np.searchsorted(time_s, line.time_s[drawn])] == line.values[drawn]).all()
    # Near each reading, one at least as high and one at least as low are drawn.
    places, stride = np.searchsorted(time_s, line.time_s[drawn]), 2 * count / limit + 1
    for place in [values.argmax(), values.argmin(), *rng.integers(count, size=20)]:
        near = values[places[np.abs(places - place) <= stride]]
        assert near.min() <= values[place] <= near.max()
    after = np.flatnonzero(steps_s[1:] == 50) + 1
    assert line.gaps_s.tolist() == [[time_s[i - 1], time_s[i]] for i in after]
    assert (~drawn).sum() == len(after)
    assert set(line.gaps_s.ravel()) <= set(line.time_s[drawn])


def test_of_countless_gaps_the_longest_are_drawn_and_all_are_counted():
    time_s = np.arange(10_000) * 10.0
    time_s[5000:] += 1000
    line = thin([(time_s, np.ones(10_000))], 10_000, 200, 3)
    assert len(line.time_s) < 300
    assert [49_990, 51_000] in line.gaps_s.tolist()
    assert line.missing_s == time_s[-1]


@given(st.lists(st.integers(0, 1000), max_size=8), st.integers(0, 5000))
def test_shares_fill_the_budget_and_never_pass_it(counts, budget):
    given = shares(counts, budget)
    assert all(share <= count for share, count in zip(given, counts, strict=True))
    assert sum(given) == min(sum(counts), budget)
