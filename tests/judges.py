"""A scripted judge, behind a real HTTP server."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def judge_server(answer):
    """`answer(request)` gives text, a value to send as JSON text, a message, or a status and headers in a tuple."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            given = answer(request)
            status, headers = given if isinstance(given, tuple) else (200, {})
            if not (isinstance(given, dict) and "tool_calls" in given):
                given = {"content": given if isinstance(given, str) else json.dumps(given)}
            usage = {"prompt_tokens": 1000, "completion_tokens": 100}
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": given}], "usage": usage}).encode())

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


@contextmanager
def registered_judge(monkeypatch, answer, **settings):
    """Under the name `j`. Gives the requests that it gets."""
    with judge_server(answer) as (url, requests):
        monkeypatch.setenv("ROLLHOUSE_JUDGES", json.dumps({"j": {"base_url": url, "model": "m", **settings}}))
        yield requests


def in_turn(*answers):
    remaining = iter(answers)
    return lambda request: next(remaining)


def shell_call(command):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    return {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
