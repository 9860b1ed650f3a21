"""Lines to and from a bench meter over VXI-11 or USBTMC, through pyvisa-py."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.core.errors import TransientError
from harness.meters.driver import missing_library
from harness.meters.lines import MAX_LINE_BYTES, Lines


def vxi11_resource(host: str, port: int | None) -> str:
    """Return a meter's VISA name. Without a port, its port mapper is asked."""
    return f"TCPIP::{host}{f',{port}' if port else ''}::inst0::INSTR"


def usb_resource(ids: str) -> str:
    """Return the VISA name of `VENDOR:PRODUCT` or `VENDOR:PRODUCT:SERIAL`."""
    vendor, product, *serial = ids.split(":")
    return "::".join(["USB", f"0x{vendor}", f"0x{product}", *serial, "INSTR"])


@contextmanager
def _reported(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pyvisa-py raises plain Exception, and its backends' own
        raise TransientError(f"{problem} ({' '.join(str(error).split())[:200]})", remedy) from None


@contextmanager
def instrument(resource: str, timeout_s: float, end: bytes) -> Iterator[Lines]:
    """Connect. These links carry messages, and to read when no reply is due is an error."""
    with missing_library("visa"):
        import pyvisa

    is_usb = resource.startswith("USB")
    remedy = "check `usb`, libusb, and your right to the device" if is_usb else "check `host`"
    timeout_ms, reply_is_due = round(timeout_s * 1000), False
    with _reported("cannot connect", remedy):
        device = pyvisa.ResourceManager("@py").open_resource(resource, open_timeout=timeout_ms)
    assert isinstance(device, pyvisa.resources.MessageBasedResource)

    def send(data: bytes) -> None:
        nonlocal reply_is_due
        with _reported("the connection to the meter is lost", remedy):
            device.timeout = timeout_ms
            device.write_raw(data)
        reply_is_due = b"?" in data

    def receive(wait_s: float) -> bytes:
        nonlocal reply_is_due
        if not reply_is_due:
            time.sleep(wait_s)
            return b""
        reply_is_due = False
        with _reported("the connection to the meter is lost", remedy):
            device.timeout = max(1, round(wait_s * 1000))
            try:
                reply, _ = device.visalib.read(device.session, MAX_LINE_BYTES)
            except pyvisa.VisaIOError as error:
                if error.error_code != pyvisa.constants.StatusCode.error_timeout:
                    raise
                return b""
        return bytes(reply).rstrip(b"\r\n") + b"\n"

    try:
        yield Lines(receive, send, end)
    finally:
        with suppress(Exception):
            device.close()
