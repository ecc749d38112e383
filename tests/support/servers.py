"""Loopback stand-ins for the hub and for W&B, which the real clients talk to."""

import gzip
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c5a7948" + "0" * 33


@contextmanager
def serving(respond):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
            status, content = respond(self.command, unquote(urlsplit(self.path).path), body)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {
                "Content-Length": len(content),
                "ETag": hashlib.sha256(content).hexdigest(),
                "X-Repo-Commit": COMMIT,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Hub:
    def __init__(self, repository, folder):
        self.repository, self.folder, self.downloads, self.broken = repository, folder, [], set()

    def __call__(self, method, path, _):
        files = sorted(file.relative_to(self.folder).as_posix() for file in self.folder.rglob("*.*"))
        if re.fullmatch(rf"/api/datasets/{self.repository}(/revision/\w+)?", path):
            return 200, {"id": self.repository, "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}
        name = path.removeprefix(f"/datasets/{self.repository}/resolve/{COMMIT}/")
        if name not in files or name in self.broken:
            return 404, {"error": "not found"}
        self.downloads += [name] if method == "GET" else []
        return 200, (self.folder / name).read_bytes()


class Wandb:
    """Keeps each run's history, and tells a resuming client where it ends."""

    def __init__(self):
        self.history = {}

    def __call__(self, method, path, body):
        if found := re.fullmatch(r"/files/[^/]+/[^/]+/([^/]+)/file_stream", path):
            lines = json.loads(body).get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.history[found[1]] += map(json.loads, lines)
            return 200, {"exitcode": None, "limits": {}}
        if path != "/graphql":
            return 200, {}
        request = json.loads(body)
        query, name = request["query"], (request.get("variables") or {}).get("name")
        if "upsertBucket" in query:
            if name:
                self.history.setdefault(name, [])
            project = {"id": "p", "name": "ethio-lightning", "entity": {"id": "e", "name": "team"}}
            return 200, {
                "data": {"upsertBucket": {"bucket": {"id": "b", "name": name, "project": project}, "inserted": True}}
            }
        if "createRunFiles" in query:
            return 200, {"data": {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": []}}}
        if "RunResumeStatus" in query:
            rows = self.history.get(name)
            counts = {"historyLineCount": len(rows or []), "eventsLineCount": 0, "logLineCount": 0}
            tails = {"historyTail": json.dumps([json.dumps(row) for row in (rows or [])[-1:]]), "eventsTail": "[]"}
            bucket = (
                {"id": "b", "name": name, "config": "{}", "summaryMetrics": "{}", "wandbConfig": '{"t": 1}'}
                | counts
                | tails
            )
            return 200, {
                "data": {"model": {"id": "p", "name": "ethio-lightning", "bucket": None if rows is None else bucket}}
            }
        return 200, {
            "data": {"viewer": {"id": "u", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}}
        }


def offline_history(path):
    """The rows in a `.wandb` file: LevelDB's log format, around protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pending, rows = path.read_bytes(), 7, b"", []
    while position + 7 <= len(content):
        if (left := 32768 - position % 32768) < 7:
            position += left
            continue
        size, kind = int.from_bytes(content[position + 4 : position + 6], "little"), content[position + 6]
        pending += content[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in {1, 4}:
            record, pending = Record.FromString(pending), b""
            if record.HasField("history"):
                rows.append(
                    {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
                )
    return rows
