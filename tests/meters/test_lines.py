import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import TransientError
from harness.meters.lines import MAX_LINE_BYTES, Framer, Lines, Silence
from tests.meters.devices import pieces

STREAM = "1.5E+00,2\r\n\r\n41 °C\n".encode() + b"9" * (MAX_LINE_BYTES + 9) + b"\nlast\ncut"


def scripted(*chunks):
    """An empty chunk is a pause. Sending releases the chunks after a None."""
    queue = list(chunks)

    def receive(_):
        return queue.pop(0) if queue and queue[0] is not None else b""

    return Lines(receive, lambda _: queue.remove(None), b"\n")


@given(pieces(STREAM))
def test_any_split_gives_the_same_lines(chunks):
    framer = Framer()
    lines = [line for chunk in chunks for line in framer.feed(chunk)]
    assert lines == ["1.5E+00,2", "", "41 °C", None, "last"]


@given(st.lists(st.tuples(st.binary(max_size=20), st.integers(1, 9000)), max_size=8))
def test_junk_is_bounded_and_passes(junk):
    framer = Framer()
    for chunk, times in junk:
        framer.feed(chunk * times)
        assert len(framer.rest) <= MAX_LINE_BYTES
    assert framer.feed(b"\n41.2\n")[-1] == "41.2"


def test_half_a_line_waits_for_its_rest():
    link = scripted(b"12", b"", b"4.5\n")
    with pytest.raises(Silence):
        link.line(0)
    assert link.line(10) == "124.5"


def test_endless_bytes_end():
    with pytest.raises(TransientError, match="limit"):
        Lines(lambda _: b"1" * 4096, len, b"\n").line(60)
    with pytest.raises(TransientError, match="keeps sending"):
        Lines(lambda _: b"1\n", len, b"\n").ask("P?", 0.01)


def test_a_late_reply_is_not_the_next_answer():
    link = scripted(b"old\n12", b"", b"4.5\n", None, b"new\n")
    assert link.ask("P?", 10) == "new"
