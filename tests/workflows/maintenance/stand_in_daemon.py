"""A fake Docker daemon that can list and remove containers and images."""

import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.model_server import LoopbackServer, QuietHandler


class StandInDaemon(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.host = f"tcp://127.0.0.1:{self.port}"
        self.images, self.containers = [], []
        self.refused = set()
        self.changes = []
        """The last part of the path of every request that is not a GET."""

    def add_image(self, id, size, *tags, role=None, parent="", step=""):
        labels = {"selfcorrect": role} if role else None
        self.images.append(
            {"Id": id, "Size": size, "RepoTags": tags, "Labels": labels, "ParentId": parent, "step": step}
        )

    def add_container(self, name, state, labels):
        self.containers.append({"Id": name, "Names": [f"/{name}"], "State": state, "Created": 0, "Labels": labels})


class _Handler(QuietHandler):
    def do_GET(self):
        daemon, address = self.server.owner, urlsplit(self.path)
        match unquote(re.sub(r"^/v[\d.]+", "", address.path)).split("/")[1:]:
            case ["version"] | ["info"]:
                self.send_json({"ApiVersion": "1.41"})
            case ["images", "json"]:
                self.send_json(daemon.images)
            case ["images", id, "history"]:
                self.send_json([{"CreatedBy": image["step"]} for image in daemon.images if image["Id"] == id])
            case ["containers", "json"]:
                [label] = json.loads(parse_qs(address.query)["filters"][0])["label"]
                self.send_json(
                    [each for each in daemon.containers if tuple(label.split("=")) in each["Labels"].items()]
                )
            case _:
                self.send_json({"message": "No such image"}, 404)

    def do_DELETE(self):
        daemon, name = self.server.owner, unquote(urlsplit(self.path).path).rpartition("/")[2]
        if name in daemon.refused:
            self.send_json({"message": "a container is using it"}, 409)
        else:
            daemon.changes.append(name)
            self.send_json([])

    do_POST = do_DELETE
