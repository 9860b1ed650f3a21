"""An IPMI 2.0 login through pyghmi, with a deadline on every wait.

pyghmi's usual session shares one I/O thread and its tables among all BMCs, stalls for up to a
second at random, and blocks for half a minute on a silent BMC. Its simple session has a socket of
its own and shares nothing, but never retries or gives up; `_Session` adds that.
"""

import re
import select
import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from pyghmi.exceptions import IpmiException
from pyghmi.ipmi.private import constants, simplesession

from harness.core.errors import ConfigError, LabError, TransientError

RESEND_S = 0.5
# BMCs forget a login after about a minute of silence.
IDLE_LIMIT_S = 40.0
PRIVILEGES = {"user": 2, "operator": 3, "administrator": 4}
# pyghmi names a cipher suite by its hash.
SUITE_17, SUITE_3 = 256, 1
NO_CIPHER_SUITE = 0x11
_REFUSALS = ("password", "kg", "name", "role", "priv", "authentic", "integrity", "cipher")


class _Session(simplesession.Session):  # type: ignore[misc]
    timeout_s: float
    first_suite: int

    def _initsession(self) -> None:
        super()._initsession()
        self.attemptedhash = self.first_suite

    def send_payload(
        self, payload: Sequence[int] = (), payload_type: int | None = None, **options: object
    ) -> None:
        if payload and payload_type == constants.payload_types["rmcpplusopenreq"]:
            # pyghmi asks for "the highest", which some BMCs then hash in place of the real one.
            payload = bytearray([payload[0], self.privlevel, *payload[2:]])
        super().send_payload(payload, payload_type, **options)

    def _got_rmcp_response(self, data: bytearray) -> None:
        if len(data) < 2 and self.sessioncontext == "OPENSESSION":  # how some refuse a suite
            data = bytearray([self.rmcptag, NO_CIPHER_SUITE])
        super()._got_rmcp_response(data)

    def wait_for_rsp(self, timeout: float | None = None, callout: bool = True) -> None:
        def step() -> tuple[object, ...]:
            return self.sessioncontext, self.rmcptag, self.logging

        waiting_at = step()
        self._wait(lambda: step() != waiting_at)

    def awaitresponse(self, retry: bool) -> None:
        if retry:
            self._wait(lambda: self.lastresponse is not None)

    def _wait(self, done: Callable[[], bool]) -> None:
        ready = select.poll()
        ready.register(self.socket, select.POLLIN)
        now_s = time.monotonic()
        deadline_s, resend_s = now_s + self.timeout_s, now_s + RESEND_S
        while not done():
            if ready.poll(max(0.0, min(resend_s, deadline_s) - time.monotonic()) * 1000):
                self.process_pktqueue()
            if (now_s := time.monotonic()) >= deadline_s and not done():
                raise TimeoutError
            # A slow BMC would answer a repeated handshake twice, with different keys.
            repeatable = self.sessioncontext in (None, "ESTABLISHED")
            if now_s >= resend_s and not done():
                if repeatable and self.lastpayload:
                    self.send_payload()
                resend_s = now_s + 2 * RESEND_S

    def _got_channel_auth_cap(self, response: dict[str, object]) -> None:
        data = response.get("data")
        if isinstance(data, bytearray) and len(data) > 3 and not data[1] & 0x80:
            raise LabError("it offers only IPMI 1.5", "enable IPMI 2.0 (RMCP+) in its settings")
        super()._got_channel_auth_cap(response)


def bmc_key(text: str) -> bytes:
    """Return a Kg's bytes. After `0x` they are in hexadecimal, as FreeIPMI takes them."""
    if re.fullmatch(r"0[xX](?:[0-9A-Fa-f]{2}){1,20}", text):
        return bytes.fromhex(text[2:])
    if len(text.encode()) > 20:
        raise ConfigError(
            "the key in `kg_env` is longer than 20 bytes", "put 0x before hexadecimal digits"
        )
    return text.encode()


class IpmiSession:
    """One login, used by one thread."""

    def __init__(
        self, host: str, port: int, user: str, secrets: tuple[str, str | None], privilege: str,
        timeout_s: float,
    ) -> None:  # fmt: skip
        self._where, self._timeout_s = f"the BMC at {host} (UDP port {port})", timeout_s
        password, kg = secrets
        self._arguments = (host, user.encode(), password.encode(), port, kg and bmc_key(kg))
        self._privilege = PRIVILEGES[privilege]
        self._session: _Session | None = None
        self._used_s = 0.0
        self._suite = SUITE_17

    def ask(self, netfn: int, command: int, data: Sequence[int], lun: int = 0) -> tuple[int, bytes]:
        """Return the completion code and the data of the reply."""
        if time.monotonic() - self._used_s > IDLE_LIMIT_S:
            self.close()
        try:
            session = self._session or self._login()
            reply = session.raw_command(netfn, command, data=data, rslun=lun)
        except TimeoutError:
            raise self._silence() from None
        except IpmiException as error:
            raise self._refusal(str(error)) from None
        except OSError as error:
            raise TransientError(f"cannot reach {self._where}: {error.strerror}") from None
        except (IndexError, ValueError, TypeError, struct.error):  # pyghmi trusts packets' lengths
            raise TransientError(f"{self._where} sent a malformed packet") from None
        self._used_s = time.monotonic()
        return reply["code"], bytes(reply["data"])

    def close(self) -> None:
        """Log out: a BMC has only a few session slots."""
        session, self._session = self._session, None
        link: socket.socket | None = getattr(session, "socket", None)
        if session is None or link is None:
            return
        session.incommand, session.lastpayload = False, None  # do not wait for a lost reply
        try:
            session.logout()
        except OSError:
            pass  # the network is down, and the BMC will time the login out
        finally:
            link.close()

    def _login(self) -> _Session:
        try:
            return self._handshake(self._suite)
        except TimeoutError:
            if (stage := getattr(self._session, "sessioncontext", None)) is None:
                raise
        self.close()
        if stage == "OPENSESSION" and self._suite == SUITE_17:  # some ignore a suite that they lack
            with suppress(IpmiException):
                session = self._handshake(SUITE_3)
                self._suite = SUITE_3
                return session
            self.close()
        return self._handshake(self._suite)  # it did answer at first, so a packet may be lost

    def _handshake(self, suite: int) -> _Session:
        # pyghmi logs in from its constructor, and a half-made session must still be closed.
        session = self._session = _Session.__new__(_Session)
        session.timeout_s, session.first_suite = self._timeout_s, suite
        simplesession.Session.__init__(session, *self._arguments, privlevel=self._privilege)
        return session

    def _silence(self) -> TransientError:
        stage = getattr(self._session, "sessioncontext", None)
        if stage is None:
            remedy = "check `host`, and that IPMI over LAN is enabled"
        elif stage == "ESTABLISHED":
            remedy = "it may be restarting"
        else:
            remedy = "it went silent during the login, as some do for an unknown `user`"
        return TransientError(f"{self._where} did not answer in {self._timeout_s:g} s", remedy)

    def _refusal(self, message: str) -> ConfigError | TransientError:
        if "transmit" in message:
            return TransientError(f"the name of {self._where} does not resolve", "check `host`")
        if "resources" not in message.lower() and any(w in message.lower() for w in _REFUSALS):
            return ConfigError(
                f"{self._where} refused the login ({message})",
                "check `user`, `privilege` and the password in `password_env`",
            )
        return TransientError(
            f"{self._where} gave no login ({message})", "close its other sessions"
        )
