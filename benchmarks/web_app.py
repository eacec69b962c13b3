"""The FastAPI example as benchmarks/web.py serves it."""

import logging

from examples.fastapi_bot import app as app
from mempage import Memory

logging.basicConfig(level=logging.WARNING)
# With gunicorn's --preload, every worker is forked from a process that has this open.
held_open = Memory("start")
held_open.core.set("human", "Written before the fork.")
