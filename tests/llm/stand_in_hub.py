"""As much of Hugging Face's protocol as a download takes."""

import hashlib
import re
from urllib.parse import unquote

from tests.support.model_server import LoopbackServer, QuietHandler

COMMIT = "1" * 40


class StandInHub(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.repos = {}
        """Name to files, or to the status that it answers with. Any other name is refused with 403."""
        self.paths = []
        self.downloads = []
        self.stalls = False
        """Whether a download stays silent after its headers."""


class _Handler(QuietHandler):
    def do_GET(self):
        hub = self.server.owner
        hub.paths.append(self.path)
        match = re.match(r"(?:/api/models)?/([^/]+/[^/]+)/(tree|resolve)/\w+/?([^?]*)", self.path)
        files = hub.repos.get(match[1], 403) if match else 404
        if isinstance(files, int):
            self.start(files, {"Content-Length": 0})
        elif match[2] == "tree":
            self.send_json([{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files])
        else:
            data = files[name := unquote(match[3])]
            etag = f'"{hashlib.sha256(data).hexdigest()}"'
            self.start(200, {"Content-Length": len(data), "X-Repo-Commit": COMMIT, "ETag": etag})
            if self.command == "GET":
                hub.downloads.append(name)
                if hub.stalls:
                    hub.stopped.wait()
                self.wfile.write(data)

    do_HEAD = do_GET
