"""A page, and one address that captions an upload. Nothing is stored, and nothing is sent out."""

import ipaddress
import json
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

from attncap.cli.serve.answer import answer
from attncap.data.photos import read_image
from attncap.errors import AttncapError, ConfigError
from attncap.inference.captioner import Captioner

MOST_MEGABYTES = 32
PAGES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
# The browser itself then refuses any request to another host.
POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


class Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {host}, port {port}: {error.strerror}. Try another --port, or 0"
            ) from error
        self.captioners: dict[str, Captioner] = {}
        self.busy = threading.Lock()  # one photo in memory at a time
        address = str(self.server_address[0])
        self.is_local = ipaddress.ip_address(address).is_loopback
        self.host = f"[{address}]" if ":" in address else address
        self.url = f"http://{self.host}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        name, kind = PAGES.get(self.path.partition("?")[0], ("", ""))
        if not name:
            return self._refuse(HTTPStatus.NOT_FOUND, "no such page")
        text = files("attncap.cli.serve").joinpath(name).read_text("utf-8")
        self._send(HTTPStatus.OK, kind, text.replace("{{megabytes}}", str(MOST_MEGABYTES)))

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path != "/caption":
            return self._refuse(HTTPStatus.NOT_FOUND, "photos go to /caption")
        if not self._is_from_our_page():
            return self._refuse(HTTPStatus.FORBIDDEN, f"use the page at {self.server.url}")
        if not length.isdecimal() or len(length) > 20:
            return self._refuse(HTTPStatus.LENGTH_REQUIRED, "the upload does not state its length")
        if int(length) > MOST_MEGABYTES * 10**6:
            message = f"the upload: larger than the limit of {MOST_MEGABYTES} MB"
            return self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        data = self.rfile.read(int(length))
        try:
            with self.server.busy:
                found = answer(read_image(data, "the upload"), self.server.captioners)
        except AttncapError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        self._send(HTTPStatus.OK, "application/json", json.dumps(found))

    def _is_from_our_page(self) -> bool:
        """Any site can make a browser post to loopback, or point a name of its own there."""
        host = self.headers.get("Host", "")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if self.server.is_local and name not in ("localhost", "127.0.0.1", self.server.host):
            return False
        return self.headers.get("Origin", f"//{host}").partition("//")[2] == host

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "application/json", json.dumps({"error": message}))

    def _send(self, status: HTTPStatus, kind: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
