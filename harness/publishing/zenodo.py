"""Uploading a deposit as a draft, by Zenodo's REST API. Nothing here can make a record public."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from harness.core.errors import ConfigError, LabError, TransientError

TOKEN_ENV = "ZENODO_TOKEN"
MAX_BYTES = 50 * 10**9
TIMEOUT = httpx.Timeout(300, connect=20)
PAUSES_S = (2.0, 20.0, 60.0)
LOOPBACK = ("127.0.0.1", "::1", "localhost")

T = TypeVar("T")


class _Links(msgspec.Struct):
    bucket: str
    html: str


class _Draft(msgspec.Struct):
    id: int
    links: _Links


class _Stored(msgspec.Struct):
    checksum: str


class _Fault(msgspec.Struct):
    message: str = ""
    errors: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Zenodo:
    url: httpx.URL
    token: str = field(repr=False)
    sleep: Callable[[float], None] = time.sleep

    def upload(self, metadata: object, files: Sequence[Path]) -> dict[str, Any]:
        """Create a draft that holds these files, and return its `id` and `url`."""
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise ConfigError("Zenodo takes 50 GB a record", "publish the campaigns in parts")
        headers = {"Authorization": f"Bearer {self.token}"}
        proxied = self.url.host not in LOOPBACK
        with httpx.Client(headers=headers, timeout=TIMEOUT, trust_env=proxied) as client:
            # This is never repeated: a lost reply would leave two drafts.
            where = self.url.join("api/deposit/depositions")
            draft = self._ask(client, "POST", where, _Draft, json={"metadata": metadata})
            try:
                for file in files:
                    self._put(client, draft.links.bucket, file)
            except LabError as error:
                raise LabError(f"{error}. Delete the unfinished draft {draft.links.html}") from None
        return {"id": draft.id, "url": draft.links.html}

    def _put(self, client: httpx.Client, bucket: str, file: Path) -> None:
        where = self.url.join(f"{bucket}/{quote(file.name)}")
        if (where.scheme, where.netloc) != (self.url.scheme, self.url.netloc):
            raise LabError(f"the server wants the files at {where.host}, which gets no token")
        with file.open("rb") as content:
            sent = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
            kind = {"Content-Type": "application/octet-stream"}
            for pause_s in (*PAUSES_S, None):
                try:
                    content.seek(0)
                    stored = self._ask(client, "PUT", where, _Stored, content=content, headers=kind)
                    if stored.checksum.removeprefix("md5:") != sent.hexdigest():
                        raise TransientError(f"{file.name} arrived with another checksum")
                    return
                except TransientError:
                    if pause_s is None:
                        raise
                    self.sleep(pause_s)

    def _ask(
        self, client: httpx.Client, method: str, where: httpx.URL, kind: type[T], **body: Any
    ) -> T:
        try:
            reply = client.request(method, where, **body)
        except httpx.HTTPError as error:
            raise TransientError(f"cannot reach {self.url.host}: {error}") from None
        status = reply.status_code
        if status in (401, 403):
            raise LabError(
                f"{self.url.host} refused the token in {TOKEN_ENV} (HTTP {status})",
                "make one on that site with the scope deposit:write",
            )
        try:
            if reply.is_success:
                return msgspec.json.decode(reply.content, type=kind)
            fault = msgspec.json.decode(reply.content, type=_Fault)
            details = (
                f"{e.get('field')}: {e.get('message', e.get('messages'))}" for e in fault.errors
            )
            reason = "; ".join([fault.message, *details]).replace(self.token, "***")[:500]
        except (msgspec.DecodeError, UnicodeDecodeError):
            reason = "not a reply of Zenodo's API"
        failure = TransientError if status == 429 or status >= 500 else LabError
        raise failure(f"{self.url.host} answered HTTP {status}: {reason}")


def configure(url: str) -> Zenodo:
    """Check the address and the token, without a request."""
    token = os.environ.get(TOKEN_ENV, "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(
            f"--zenodo needs a personal access token in {TOKEN_ENV}",
            "give it only the scope deposit:write, which cannot make a record public",
        )
    try:
        address = httpx.URL(url.rstrip("/").removesuffix("/api") + "/")
    except httpx.InvalidURL as error:
        raise ConfigError(f"--zenodo-url {url}: {error}") from None
    secure = address.scheme == "https" or (address.scheme == "http" and address.host in LOOPBACK)
    if not (secure and address.host):
        raise ConfigError(f"--zenodo-url {url}: a token travels only by https://")
    return Zenodo(address, token)
