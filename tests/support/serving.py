"""`mempage serve` on a thread of this process."""

import threading
from contextlib import contextmanager

from mempage.server import guard
from mempage.server.app import create_app

TOKEN = "sesame"


@contextmanager
def serving(agent, **options):
    """Yields its URL."""
    with guard.listen("127.0.0.1", 0) as listener:
        server, url = guard.server_for(create_app(agent, TOKEN, **options)), guard.url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
