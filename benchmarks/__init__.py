"""Measurements of mempage beside its peers. Run each with `python -m benchmarks.NAME`."""
