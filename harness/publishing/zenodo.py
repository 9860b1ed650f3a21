"""Uploading a deposit as a draft, by Zenodo's REST API. Nothing here can make a record public."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import httpx
import msgspec

from harness.core.errors import ConfigError, LabError, TransientError
from harness.core.remedies import option
from harness.publishing import structure
from harness.publishing.results import Published, ZenodoDraft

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
    errors: list[dict[str, object]] = []


@dataclass(frozen=True)
class Zenodo:
    """A server with Zenodo's API, and the token for it."""

    url: httpx.URL
    token: str = field(repr=False)
    sleep: Callable[[float], None] = time.sleep

    def upload_deposit(self, published: Published) -> ZenodoDraft:
        """Create a draft that holds a deposit's archive and its data sheet."""
        folder = published.directory
        metadata = msgspec.json.decode((folder / structure.ZENODO).read_bytes())
        try:
            return self.upload(metadata, [published.archive, folder / structure.README])
        except LabError as error:
            remedy = f"the deposit is kept in {folder}, and the same command tries again"
            raise LabError(str(error), remedy) from None

    def upload(self, metadata: object, files: Sequence[Path]) -> ZenodoDraft:
        """Create a draft that holds these files, and return it."""
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise ConfigError("Zenodo takes 50 GB a record", "publish the campaigns in parts")
        headers = {"Authorization": f"Bearer {self.token}"}
        proxied = self.url.host not in LOOPBACK
        with httpx.Client(headers=headers, timeout=TIMEOUT, trust_env=proxied) as client:
            # This is never repeated: a lost reply would leave two drafts.
            where = self.url.join("api/deposit/depositions")
            request = client.build_request("POST", where, json={"metadata": metadata})
            draft = self._ask(client, request, _Draft)
            try:
                for file in files:
                    self._put(client, draft.links.bucket, file)
            except LabError as error:
                raise LabError(
                    str(error), f"delete the unfinished draft {draft.links.html}"
                ) from None
        return ZenodoDraft(draft.id, draft.links.html)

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
                    request = client.build_request("PUT", where, content=content, headers=kind)
                    stored = self._ask(client, request, _Stored)
                    if stored.checksum.removeprefix("md5:") != sent.hexdigest():
                        raise TransientError(f"{file.name} arrived with another checksum")
                    return
                except TransientError:
                    if pause_s is None:
                        raise
                    self.sleep(pause_s)

    def _ask(self, client: httpx.Client, request: httpx.Request, kind: type[T]) -> T:
        try:
            reply = client.send(request)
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
            f"{option('zenodo', True)} needs a personal access token in {TOKEN_ENV}",
            "give it only the scope deposit:write, which cannot make a record public",
        )
    try:
        address = httpx.URL(url.rstrip("/").removesuffix("/api") + "/")
    except httpx.InvalidURL as error:
        raise ConfigError(f"{option('zenodo-url', url)}: {error}") from None
    secure = address.scheme == "https" or (address.scheme == "http" and address.host in LOOPBACK)
    if not (secure and address.host):
        raise ConfigError(f"{option('zenodo-url', url)}: a token travels only by https://")
    return Zenodo(address, token)
