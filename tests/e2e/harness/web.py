"""Plain HTTP requests, for what client packages would hide."""

import dataclasses
import http.client
import json
from collections.abc import Mapping
from typing import Any

from harness.programs import TIMEOUT_SECONDS
from harness.server import Server, wait_until


@dataclasses.dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        assert self.headers["content-type"] == "application/json", self.body
        return json.loads(self.body)

    def events(self) -> list[Any]:
        """The data of each server-sent event: JSON, or the string "[DONE]"."""
        assert self.headers["content-type"].startswith("text/event-stream"), self.body
        # str.splitlines knows the most kinds of line end.
        lines = [line for line in self.body.decode().splitlines() if line not in ("", ":")]
        assert all(line.startswith("data: ") for line in lines), lines
        return [line[6:] if line == "data: [DONE]" else json.loads(line[6:]) for line in lines]


def connect(server: Server) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(server.http_address, timeout=TIMEOUT_SECONDS)


def read_reply(response: http.client.HTTPResponse) -> Reply:
    return Reply(response.status, response.headers, response.read())


def request(
    server: Server,
    method: str,
    path: str,
    body: object = None,
    headers: Mapping[str, str] | None = None,
) -> Reply:
    """Sends bytes as they are, and anything else as JSON."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    connection = connect(server)
    try:
        connection.request(method, path, data, headers or {})
        return read_reply(connection.getresponse())
    finally:
        connection.close()


def metrics(server: Server) -> dict[str, float]:
    """By name and labels, as the text spells them."""
    reply = request(server, "GET", "/metrics")
    assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
    lines = (line.rsplit(" ", 1) for line in reply.body.decode().splitlines() if line[0] != "#")
    return {name: float(value) for name, value in lines}


def restarts(server: Server) -> int:
    return int(metrics(server)["nybble_shard_restarts_total"])


def wait_for_disk(server: Server) -> None:
    wait_until(lambda: metrics(server)["nybble_kv_disk_pending_writes"] == 0, "all is on disk")


def post(server: Server, path: str, **fields: object) -> Reply:
    return request(server, "POST", path, fields)
