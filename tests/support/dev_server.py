"""The real `langgraph dev`, on loopback."""

import os
import signal
import subprocess
import sys
import time

import httpx
import psutil
from langgraph_sdk import get_sync_client

from tests.support.servers import free_port

_OFFLINE = {"LANGGRAPH_NO_VERSION_CHECK": "true", "LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGSMITH_TRACING": "false"}


class DevServer:
    def __init__(self, project, **environment):
        self.project = project
        self._log = project.with_suffix(".log")
        own = ("OPENAI_", "MEMPAGE_", "LANGSMITH_", "LANGCHAIN_")
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(own)} | _OFFLINE | environment

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def start(self):
        port = free_port()
        command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--port", str(port)]
        with self._log.open("a") as log:
            self._process = psutil.Popen(
                command, cwd=self.project, env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.url = f"http://127.0.0.1:{port}"
        self.client = get_sync_client(url=self.url, api_key=None)
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and self._process.poll() is None and "startup failed" not in self.log:
            try:
                if self.client.assistants.search():
                    return self
            except httpx.TransportError:
                time.sleep(0.2)
        self.stop()
        raise AssertionError(f"langgraph dev did not start:\n{self.log}")

    def stop(self):
        """As Ctrl-C does, which lets the server save its threads."""
        self.client.close()
        if self._process.poll() is None:
            family = [self._process, *self._process.children(recursive=True)]
            self._process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
            for survivor in psutil.wait_procs(family, timeout=20)[1]:
                survivor.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
