"""The graph that `langgraph dev` serves. With no MEMPAGE_MODEL set, it runs the offline stand-in."""

import os

from mempage.graph.build import build_graph

graph = build_graph(model=os.environ.get("MEMPAGE_MODEL") or "offline")
