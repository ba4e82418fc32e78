"""As much of the Hub's HTTP interface as the real client needs to upload and download a model."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN, READ_TOKEN = "hf_loopbackWriteToken", "hf_loopbackReadToken"


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private = {}, {}  # by repository
        self.received = b""  # all that any commit carried
        self.rejects_commits = False
        self.commit_revisions = []


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_body(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def version(self, repository):
        return hashlib.sha1(repr(self.server.files[repository]).encode()).hexdigest()

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/validate-yaml":
            is_valid = b"unknown/backbone" not in body
            return self.send_body({} if is_valid else {"errors": [{"message": "base_model"}]}, 200 if is_valid else 400)
        if self.token != TOKEN:
            return self.send_body({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request.get('organization') or 'me'}/{request['name']}"
            status = 409 if name in hub.files else 200
            hub.files.setdefault(name, {})
            hub.private.setdefault(name, bool(request.get("private")) or request.get("visibility") == "private")
            return self.send_body({"url": f"{hub.url}/{name}"}, status)
        name, action = re.fullmatch(r"/api/models/([^/]+/[^/]+)/(\w+)/.*", path).groups()
        if action == "branch":
            return self.send_body({})
        if action == "preupload":
            files = json.loads(body)["files"]
            rules = tuple(rule.lstrip("/") for rule in json.loads(body).get("gitIgnore", "").split())  # as prefixes
            return self.send_body(
                {
                    "files": [
                        file | {"uploadMode": "regular", "shouldIgnore": file["path"].startswith(rules)}
                        for file in files
                    ]
                }
            )
        if hub.rejects_commits:
            return self.send_body({"error": "Storage is full"}, 400)
        hub.commit_revisions.append(path.rsplit("/", 1)[1])
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                content = hub.files[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                hub.received += content
            elif line["key"] == "deletedFile":
                del hub.files[name][line["value"]["path"]]
        version = self.version(name)
        return self.send_body({"commitUrl": f"{hub.url}/{name}/commit/{version}", "commitOid": version})

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if path == "/api/whoami-v2":
            if self.token not in (TOKEN, READ_TOKEN):
                return self.send_body({"error": "Invalid credentials"}, 401)
            role = "write" if self.token == TOKEN else "read"
            return self.send_body({"name": "me", "auth": {"accessToken": {"role": role}}})
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", path)
        if found is None or found[1] not in hub.files:
            return self.send_body({}, 404, X_Error_Code="RepoNotFound")
        name, action, file = found.groups()
        files, version = hub.files[name], self.version(name)
        if action in (None, "revision"):
            siblings = [{"rfilename": path} for path in files]
            return self.send_body({"id": name, "private": hub.private[name], "sha": version, "siblings": siblings})
        if action == "tree" and not file:
            return self.send_body(
                [{"type": "file", "path": path, "size": len(files[path]), "oid": "0"} for path in files]
            )
        if file not in files:
            return self.send_body({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=version)
        return self.send_body(files[file], ETag=hashlib.sha1(files[file]).hexdigest(), X_Repo_Commit=version)

    do_HEAD = do_GET
