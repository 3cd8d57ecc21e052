"""HTTP on bare sockets, for clients that read slowly, or never."""

import http.client
import json
import socket
import time

from harness.programs import TIMEOUT_SECONDS
from harness.server import Server


def connect(address: str) -> socket.socket:
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), TIMEOUT_SECONDS)


def head(path: str, length: int) -> bytes:
    return f"POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n".encode()


def send(server: Server, path: str, fields: object) -> socket.socket:
    """Sends bytes as they are, and anything else as JSON. Reads nothing."""
    body = fields if isinstance(fields, bytes) else json.dumps(fields).encode()
    client = connect(server.http_address)
    client.sendall(head(path, len(body)) + body)
    return client


def reads_whole(client: socket.socket, bytes_per_second: float = 1e12) -> bool:
    """Whether the response is a 200 with all the bytes that its head announces."""
    with http.client.HTTPResponse(client) as response:
        response.begin()
        missing = int(response.headers["content-length"])
        while piece := response.read(1 << 18):
            missing -= len(piece)
            time.sleep(len(piece) / bytes_per_second)
        return response.status == 200 and missing == 0
