"""mempage's own checkpointers."""
