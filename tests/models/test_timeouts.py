"""`timeout` against a server that is never silent for long, and never done."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mempage.errors import UnavailableError

WORD = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "and "}}]}


@pytest.fixture
def trickling(make_agent):
    """An agent on such a server, and an event for the client's hanging up."""
    over, hung_up = threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            streams = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("stream")
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            with suppress(OSError):
                while not over.wait(0.01):
                    self.wfile.write(f"data: {json.dumps(WORD)}\n\n".encode() if streams else b" ")
            hung_up.set()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        yield make_agent(model="m", base_url=url, timeout=0.5, max_retries=0, learn=False), hung_up
        over.set()
        server.shutdown()


async def test_a_trickle_of_bytes_runs_out_of_time(trickling):
    agent, _ = trickling
    with pytest.raises(UnavailableError, match="timeout"):
        agent.send("Hello")
    with pytest.raises(UnavailableError, match="timeout"):
        await agent.asend("Hello")


def test_an_endless_stream_runs_out_of_time_and_is_hung_up_on(trickling):
    agent, hung_up = trickling
    with pytest.raises(UnavailableError, match="timeout"):
        list(agent.stream("Hello"))
    assert hung_up.wait(30)
