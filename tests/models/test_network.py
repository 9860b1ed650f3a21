import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import train
from harness.models.counters.topology import SHAPES, TopologySearch
from harness.models.learners import levenberg
from harness.models.learners.levenberg import Network, weight_count
from tests.models.planted import PLANTED, campaign, decoys

sizes = st.lists(st.integers(1, 6), min_size=2, max_size=3)


@given(sizes, st.integers(0, 99))
def test_the_jacobian_matches_finite_differences(sizes, seed):
    random = np.random.default_rng(seed)
    net, inputs = Network.initial(sizes, random), random.uniform(-1, 1, (sizes[0], 7))

    def output(step):
        return Network(net.sizes, net.weights + step).output(inputs)

    numeric = [(output(step) - output(-step)) / 2e-6 for step in 1e-6 * np.eye(len(net.weights))]
    np.testing.assert_allclose(net.jacobian(net.activations(inputs)), numeric, atol=1e-7)


def test_weights_are_counted_as_the_paper_prints_them():
    assert [weight_count(s) for s in ((24, 15, 10), (31, 15, 5), (32, 15, 10))] == [546, 566, 666]
    assert weight_count((8, 5)) == 51
    assert len(set(SHAPES)) == 11


def test_each_unit_starts_at_the_nguyen_widrow_length():
    first = Network.initial((4, 10), np.random.default_rng(0)).layers(np.dtype(float))[0]
    length = 0.7 * 10 ** (1 / 4)
    np.testing.assert_allclose(np.linalg.norm(first[:, :-1], axis=1), length)
    assert np.abs(first[:, -1]).max() <= length


def test_it_fits_a_curve_and_stops_early_on_noise():
    random = np.random.default_rng(0)
    inputs = random.uniform(-1, 1, (2, 400))
    start, curve = Network.initial((2, 10), random), np.sin(2 * inputs[0]) * inputs[1]
    fitted, _ = levenberg.fit(start, inputs, curve, epochs=100)
    assert np.abs(fitted.output(inputs) - curve).mean() < 0.005

    noise = random.normal(size=400)
    _, epochs = levenberg.fit(start, inputs[:, :200], noise[:200], (inputs[:, 200:], noise[200:]))
    assert epochs < 20


@given(st.lists(st.integers(1, 30), min_size=3, max_size=40), st.integers(0, 9))
def test_a_group_is_never_both_trained_and_stopped_on(counts, repeat):
    groups = np.repeat(np.arange(len(counts)), counts)
    parts = TopologySearch(np.zeros(len(groups)), groups, SHAPES, 1, False, 0).divide(repeat)
    assert all(len(part) for part in parts)
    assert sorted(np.concatenate([np.unique(groups[part]) for part in parts])) == list(
        range(len(counts))
    )


def test_forward_selection_finds_planted_variables_among_60_decoys():
    options = {"shape": "5", "repeats": 3}
    model = train(decoys(1500), model="ann-red-res", settings=options, evaluate=False)
    assert sorted(model.features[:3]) == sorted(PLANTED) and len(model.features) <= 5
    assert [step["kept"] for step in model.card.details["selection"][-2:]] == [False, False]


def test_selection_by_power_is_misled_by_copies_and_by_residuals_is_not():
    frame = decoys(1000)[["x7", "x23", "x41", "power_w"]]
    frame = frame.assign(near=frame["x7"] + 0.05 * np.sin(frame.index), close=frame["x7"] ** 1.1)
    options = {"shape": "5", "repeats": 3}
    by_power, by_residual = (
        train(frame, model=name, settings=options, evaluate=False).features
        for name in ("ann-red-pow", "ann-red-res")
    )
    assert "x23" in by_residual and "x23" not in by_power


@pytest.mark.parametrize("procedure", ["held-out", "paper"])
def test_the_columns_of_one_variable_are_chosen_together(procedure):
    options = {"shape": "3", "repeats": 2, "procedure": procedure}
    model = train(campaign(), model="ann-red-res", settings=options, evaluate=False)
    assert {"cpu0_freq_mhz", "cpu1_freq_mhz"} <= set(model.features)
    assert ("optimistic" in model.card.notes[0]) == (procedure == "paper")


def test_the_search_prefers_a_shape_that_can_bend():
    frame = decoys(300)[["x7", "power_w"]]
    frame["power_w"] = 50 + 10 * np.sin(9 * frame["x7"]) + frame["power_w"] / 100
    model = train(frame, model="ann-all", settings={"repeats": 1}, evaluate=False)
    assert tuple(model.card.details["shape"]) in SHAPES[1:]
    assert np.abs(model.predict(frame) - frame["power_w"]).mean() < 0.3
