"""Threads, forks and the bridge between sync and async callers."""
