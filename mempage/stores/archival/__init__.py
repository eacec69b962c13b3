"""Archival memory: passages, and the files that they came from."""
