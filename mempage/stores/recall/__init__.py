"""Recall memory: an agent's threads and their messages."""
