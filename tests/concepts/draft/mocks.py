"""A scripted model, and an OpenAI-compatible server around it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from oacbm_mm.concepts.draft import Reply


def plain_answer(data):
    """A valid answer to any question, in which every attribute is the object's own."""
    if "phrases" in data:
        split = {int(n): text.rpartition(" ") for n, text in data["phrases"].items()}
        return {"pieces": [piece(n, part, look) for n, (look, _, part) in split.items()]}
    if "avoid" in data:
        return {"attribute": None}
    if "attributes" in data:
        items = data["attributes"].items()
        return {"groups": [group(text, int(number)) for number, text in items]}
    if "parts" in data:
        return {part: [f"shade {sum(data['object'].encode())}"] for part in data["parts"]}
    return {"parts": ["head", "tail"]}


def piece(number, part=None, attribute=None):
    return {"phrase": number, "part": part, "attribute": attribute}


def group(attribute, *members, informative=True):
    return {"attribute": attribute, "members": members, "informative": informative}


class Scripted:
    """Answers with `script(data)`, or with `plain_answer` where that gives None."""

    identity = "scripted"
    workers = 1

    def __init__(self, script=lambda data: None):
        self.script, self.calls = script, []

    def chat(self, messages):
        self.calls.append(list(messages))
        data = json.loads(messages[2]["content"])
        answer = self.script(data) or plain_answer(data)
        return Reply(answer if isinstance(answer, str) else json.dumps(answer))


def completion(text, finish="stop"):
    message = {"role": "assistant", "content": text}
    return 200, {"choices": [{"index": 0, "finish_reason": finish, "message": message}]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.add(self.headers["Authorization"])
        planned = self.server.plan.pop(0) if self.server.plan else self.server.rule(request)
        status, body = planned or completion(Scripted().chat(request["messages"]).text)
        if not status:
            return
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *args):
        pass


@contextmanager
def serving():
    """`.plan` holds the next (status, body) pairs; None answers well, and status 0 hangs up.

    Once they are used, `.rule(request)` gives the pair.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.plan, server.requests, server.keys = [], [], set()
        server.rule = lambda request: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
