import threading
from contextlib import suppress

import pytest

from harness.core.errors import LabError, TransientError
from harness.meters.serialport import open_port
from tests.metering import terminal


def test_a_reply_cut_by_a_timeout_is_never_returned_as_a_fragment():
    with terminal() as (path, send), open_port(path, 9600) as port:
        send(b"12")
        with pytest.raises(TransientError, match="reply in"):
            port.read_until(b"\n", 0.05)
        send(b"4.5\n99\n")
        assert [port.read_until(b"\n", 30), port.read_until(b"\n", 30)] == [b"124.5\n", b"99\n"]


def test_endless_bytes_end_in_an_error():
    with terminal() as (path, send), open_port(path, 9600) as port:
        babble = threading.Thread(target=lambda: [send(b"7" * 1000) for _ in range(67)])
        babble.start()
        with pytest.raises(TransientError, match="baud rate"):
            port.read_until(b"\n", 600)
        while babble.is_alive():
            with suppress(TransientError):
                port.read(0.01)


def test_a_second_reader_is_refused_and_takes_no_bytes():
    with terminal() as (path, send), open_port(path, 9600) as port:
        send(b"mine\n")
        with pytest.raises(LabError, match="port in use"), open_port(path, 115200):
            pass
        assert port.read_until(b"\n", 30) == b"mine\n"


@pytest.mark.parametrize(
    ("name", "problem"), [("absent", "does not exist"), ("file", "not a serial port")]
)
def test_a_wrong_path_names_the_remedy(tmp_path, name, problem):
    (tmp_path / "file").touch()
    with (
        pytest.raises(LabError, match=f"{problem}.*/dev/serial/by-id"),
        open_port(str(tmp_path / name), 9600),
    ):
        pass
