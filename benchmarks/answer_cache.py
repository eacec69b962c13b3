"""Keeps a model's answers by request, so that a benchmark's rerun pays only for the prompts that changed."""

import hashlib
import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from platformdirs import user_cache_path

FOLDER = Path(os.environ.get("MEMPAGE_ANSWER_CACHE") or user_cache_path("mempage") / "answers")


@contextmanager
def cached(base_url, timeout=900):
    """Yields the address of a loopback endpoint that stands in for `base_url`. Fix the clock, or no request repeats."""
    FOLDER.mkdir(parents=True, exist_ok=True)

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"]))
            path = FOLDER / hashlib.sha256(base_url.encode() + self.path.encode() + request).hexdigest()
            if path.exists():
                status, kind, text = json.loads(path.read_text())
            else:
                headers = {name: self.headers.get(name, "") for name in ("Authorization", "Content-Type")}
                answer = httpx.post(base_url.rstrip("/") + self.path, content=request, headers=headers, timeout=timeout)
                status, kind, text = answer.status_code, answer.headers["Content-Type"], answer.text
                if answer.is_success:
                    path.write_text(json.dumps([status, kind, text]))
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
