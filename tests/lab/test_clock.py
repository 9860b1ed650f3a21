from hypothesis import given
from hypothesis import strategies as st

from harness.lab.clock import NodeClock

LEG_NS = st.integers(1000, 50_000_000)


@given(
    st.integers(-(10**15), 10**15),
    st.floats(-9e-5, 9e-5),
    st.lists(st.tuples(LEG_NS, LEG_NS), min_size=1),
)
def test_the_true_offset_is_within_the_stated_uncertainty(offset_ns, drift, trips):
    clock = NodeClock()
    for second, (out_ns, back_ns) in enumerate(trips):
        sent_ns = second * 10**9
        true_ns = offset_ns + round(drift * sent_ns)
        clock.observe(sent_ns, sent_ns + out_ns + true_ns, sent_ns + out_ns + back_ns)
        assert abs(clock.best.offset_ns - true_ns) <= clock.best.uncertainty_ns + 3000
        assert clock.best.uncertainty_ns <= (out_ns + back_ns) / 2 + 1
