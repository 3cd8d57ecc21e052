"""What the two clients share: their settings, and when to try a call again."""

import random
import threading
import time
from collections.abc import Iterator
from typing import Any

import grpc

from nybble._errors import OverloadedError, UnavailableError, translate

DEFAULT_ADDRESS = "127.0.0.1:50051"

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),  # Over the replicas behind one name.
    ("grpc.enable_http_proxy", 0),  # http_proxy is for the web.
    # Between attempts to connect, calls fail at once, so these must be short for retries to work.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]

_LONGEST_TIMEOUT = 1e8  # Seconds. gRPC takes a deadline that overflows for one that has passed.


class BaseClient:
    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        timeout: float | None = None,
        max_retries: int = 5,
        initial_backoff: float = 0.25,
        max_backoff: float = 8.0,
        tls: bool = False,
        root_certificates: bytes | str | None = None,
    ) -> None:
        """`address` is HOST:PORT or any gRPC target. The first call connects.

        Times are in seconds. A timeout covers a whole call, retries and all of a stream included.
        A call is repeated while the server is unavailable or overloaded, but never once a token has
        arrived. The wait doubles each time up to the maximum, and is cut by up to half at random.

        With `tls`, the server's certificate is checked against the usual authorities, or against
        the PEM text of `root_certificates`, which implies `tls`.
        """
        if address.lower().startswith(("http://", "https://")):
            raise ValueError(
                f"The address must be the gRPC port's HOST:PORT, such as {DEFAULT_ADDRESS}, "
                "not a URL"
            )
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("`api_key` must be printable ASCII")
        roots = (
            root_certificates.encode() if isinstance(root_certificates, str) else root_certificates
        )
        if roots is not None and b"-----BEGIN" not in roots:
            raise ValueError("`root_certificates` must be PEM text, such as a file's content")
        self._credentials = grpc.ssl_channel_credentials(roots) if tls or roots else None
        self.address = address
        self.timeout = timeout
        self.max_retries = max_retries
        self.initial_backoff = initial_backoff
        self.max_backoff = max_backoff
        self._metadata = (("authorization", f"Bearer {key}"),) if key else None
        self._channel: Any = None
        self._closed = threading.Event()

    def _open_channel(self, api: Any) -> Any:
        """`api` is grpc or grpc.aio."""
        if self._credentials is None:
            return api.insecure_channel(self.address, CHANNEL_OPTIONS)
        return api.secure_channel(self.address, self._credentials, CHANNEL_OPTIONS)


def pauses(seconds: float, *closed: threading.Event) -> Iterator[float]:
    """Cuts a wait into short ones, and ends it early if something is closed."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0 and not any(event.is_set() for event in closed):
        yield min(left, 0.05)


class Attempts:
    """The tries at one call."""

    def __init__(self, client: BaseClient, timeout: float | None) -> None:
        timeout = client.timeout if timeout is None else timeout
        self._client = client
        self._deadline = time.monotonic() + (_LONGEST_TIMEOUT if timeout is None else timeout)
        self._backoff = client.initial_backoff
        self.retries_left = client.max_retries

    def options(self) -> dict[str, object]:
        """The keyword arguments of the next gRPC call."""
        left = self._deadline - time.monotonic()
        timeout = None if left > _LONGEST_TIMEOUT / 2 else max(left, 0.001)
        return {"timeout": timeout, "metadata": self._client._metadata}

    def wait_after(self, failure: Exception) -> float:
        """Returns the seconds until the next try, or raises the error that ends the call."""
        error = translate(failure, self._client.address)
        longest = min(self._backoff, self._client.max_backoff)
        wait = longest * random.SystemRandom().uniform(0.5, 1)  # Programs seed the shared one.
        passing = isinstance(error, OverloadedError | UnavailableError)
        if not passing or self.retries_left <= 0 or time.monotonic() + wait >= self._deadline:
            raise error from None
        self.retries_left -= 1
        self._backoff = 2 * longest
        return wait
