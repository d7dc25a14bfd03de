"""The HTTP transport. Each request has a connection of its own. No proxy is used and no redirect
is followed, so a token goes only to its endpoint."""

import io
import json
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlencode, urlsplit

from ._discovery import Endpoint, Locator
from ._errors import Error, Unreachable

CHUNK_BYTES = 1 << 18
CONTINUE_LINE = b"HTTP/1.1 100"
TOKEN_HINT = "give token= the contents of the file `token` in the daemon's state folder"
SIGNER_HINT = "give ssl_context= a context that trusts the certificate or its signer"
NAME_HINT = "give url= a host name that the certificate is for, and token="
NAME_MISMATCHES = (62, 64)  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and _IP_ADDRESS_MISMATCH

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)  # without those that are None
    body: bytes | Path = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    def open_body(self) -> BinaryIO:
        return self.body.open("rb") if isinstance(self.body, Path) else io.BytesIO(self.body)

    def target(self) -> str:
        query = {name: value for name, value in self.query.items() if value is not None}
        return f"{self.path}?{urlencode(query, doseq=True)}" if query else self.path


class UnixConnection(HTTPConnection):
    def __init__(self, path: Path, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self.path))


@contextmanager
def network_errors(address: object) -> Iterator[None]:
    """Raises Unreachable for the network's errors, to tell them from those of local files."""
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise Unreachable(
            f"cannot trust {address}: {error.verify_message}",
            code="unreachable",
            hint=NAME_HINT if error.verify_code in NAME_MISMATCHES else SIGNER_HINT,
        ) from error
    except (OSError, HTTPException) as error:
        raise Unreachable(
            f"no answer from {address}: {error}", code="unreachable", hint="is traind running?"
        ) from error


@dataclass(frozen=True)
class Response:
    """Reading raises Unreachable if the body is cut short."""

    raw: HTTPResponse
    address: str | Path

    def chunks(self) -> Iterator[bytes]:
        with network_errors(self.address):
            # http.client takes a head that was cut short for a whole one, with no length.
            if self.raw.length is None and not self.raw.peek():
                raise ConnectionError("the answer ended before its body")
            while chunk := self.raw.read(CHUNK_BYTES):
                yield chunk
            if self.raw.length:
                raise ConnectionError(f"the last {self.raw.length} bytes did not arrive")

    def lines(self) -> Iterator[bytes]:
        with network_errors(self.address):
            while (line := self.raw.readline()).endswith(b"\n"):
                yield line

    def json(self) -> dict[str, Any]:
        try:
            value = json.loads(b"".join(self.chunks()))
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise self.not_from_traind()
        return value

    def refusal(self) -> Error:
        error = self.json().get("error")
        if not isinstance(error, dict) or "message" not in error:
            return self.not_from_traind()
        details = {name: error.get(name) for name in ("code", "param", "hint")}
        if self.raw.status == 401:  # the daemon's own hint is about the header
            details["hint"] = TOKEN_HINT
        return Error(error["message"], status=self.raw.status, **details)

    def not_from_traind(self) -> Error:
        return Error(
            f"{self.address} answered {self.raw.status} {self.raw.reason}, but not as traind does",
            status=self.raw.status,
            code="bad_answer",
        )


class Transport:
    def __init__(self, locate: Locator, timeout: float, ssl_context: ssl.SSLContext | None) -> None:
        self.locate = locate
        self.timeout = timeout
        self.ssl_context = ssl_context
        self.has_connected = False

    def connection(self, address: str | Path, timeout: float) -> HTTPConnection:
        if isinstance(address, Path):
            return UnixConnection(address, timeout)
        url = urlsplit(address)
        if url.scheme == "https":
            return HTTPSConnection(url.netloc, timeout=timeout, context=self.ssl_context)
        return HTTPConnection(url.netloc, timeout=timeout)

    @contextmanager
    def open(self, request: Request, timeout: float | None = None) -> Iterator[Response]:
        """Makes one attempt. Raises unless the status is one of success."""
        endpoint = self.locate()
        connection = self.connection(endpoint.address, timeout or self.timeout)
        with request.open_body() as body, closing(connection):
            size = body.seek(0, io.SEEK_END)
            body.seek(0)
            with network_errors(endpoint.address):
                connection.connect()
                self.has_connected = True
                send_head(connection, endpoint, request, size)
            with HTTPResponse(connection.sock, method=request.method) as raw:
                with network_errors(endpoint.address):
                    if size and CONTINUE_LINE.startswith(raw.fp.peek()[: len(CONTINUE_LINE)]):
                        send_body(connection, body, size)
                    raw.begin()
                response = Response(raw, endpoint.address)
                if raw.status >= 300:
                    raise response.refusal()
                yield response

    def is_transient(self, error: Error) -> bool:
        """Whether a retry may succeed. A daemon that was never reached is more likely to have
        been given the wrong address than to be restarting."""
        if isinstance(error, Unreachable):
            return self.has_connected
        return error.status in (429, 502, 503, 504)

    def call(self, request: Request, read: Callable[[Response], T], retry_seconds: float) -> T:
        """Tries again for `retry_seconds` from the first failure."""
        delays, deadline = backoff(), None
        while True:
            try:
                with self.open(request) as response:
                    return read(response)
            except Error as error:
                deadline = deadline or time.monotonic() + retry_seconds
                if not self.is_transient(error) or time.monotonic() >= deadline:
                    raise
            time.sleep(next(delays))


def send_head(connection: HTTPConnection, endpoint: Endpoint, request: Request, size: int) -> None:
    """Asks for 100 Continue, so that a refusal is read instead of ending in a broken pipe."""
    prefix = "" if isinstance(endpoint.address, Path) else urlsplit(endpoint.address).path
    connection.putrequest(request.method, prefix + request.target())
    for name, value in request.headers.items():
        connection.putheader(name, value)
    if endpoint.token:
        connection.putheader("Authorization", f"Bearer {endpoint.token}")
    if request.method != "GET":
        connection.putheader("Content-Length", str(size))
    if size:
        connection.putheader("Expect", "100-continue")
    connection.endheaders()


def send_body(connection: HTTPConnection, body: BinaryIO, size: int) -> None:
    while size:
        if not (chunk := body.read(min(size, CHUNK_BYTES))):
            raise Error(f"{body.name} shrank while it was being sent", code="file_changed")
        try:
            connection.send(chunk)
        except ConnectionError:
            return  # the response may say why, as when the disk has filled
        size -= len(chunk)


def backoff() -> Iterator[float]:
    yield from (0.05, 0.1, 0.2, 0.5)
    while True:
        yield 1
