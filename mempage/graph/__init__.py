"""The state graph: its wiring, its guard, consolidation and the entry for Studio."""
