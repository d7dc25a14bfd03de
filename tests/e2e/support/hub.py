"""A stand-in for the Hugging Face hub on loopback, with a second port for its large files."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0" * 20
PAGE_ENTRIES = 4


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def describe(name, data):
    entry = {"type": "file", "path": name, "size": len(data)}
    entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    if is_large(name):
        entry |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
    return entry


class Hub:
    """Has one repository, org/model."""

    def __init__(self):
        self.url = self.storage_url = None
        self.files = {}
        self.tampered = {}  # what is served in place of a file
        self.token = None  # that the hub demands
        self.cuts = []  # the bytes after which the next downloads of large files break off
        self.honours_ranges = True
        self.requests = []  # (is at the hub, path, headers)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", cut=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])

    def send_tree(self, hub, url):
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        end = first + PAGE_ENTRIES
        page = [describe(*file) for file in list(hub.files.items())[first:end]]
        more = {"Link": f'<{hub.url}{url.path}?cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(page).encode(), **(more if end < len(hub.files) else {}))

    def send_file(self, hub, name):
        wanted = self.headers["Range"] if hub.honours_ranges else None
        start = int(wanted.removeprefix("bytes=").rstrip("-")) if wanted else 0
        cut = hub.cuts.pop(0) if hub.cuts and is_large(name) else None
        self.reply(206 if wanted else 200, (hub.files | hub.tampered)[name][start:], cut)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        at_hub = hub.url.endswith(f":{self.server.server_port}")
        hub.requests.append((at_hub, url.path, self.headers))
        name = unquote(url.path).removeprefix(f"/org/model/resolve/{COMMIT}/")
        if at_hub and hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(403 if self.headers["Authorization"] else 401)
        elif url.path.removeprefix("/api/models/org/model/revision/") in ("main", "refs%2Fpr%2F1"):
            self.reply(200, json.dumps({"sha": COMMIT}).encode())
        elif url.path == f"/api/models/org/model/tree/{COMMIT}":
            self.send_tree(hub, url)
        elif name not in hub.files:
            self.reply(404)
        elif at_hub and is_large(name):
            self.reply(302, b"Found", Location=hub.storage_url + url.path)
        else:
            self.send_file(hub, name)


@contextmanager
def serving(hub):
    """Yields the URL of a new server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = hub
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
