"""One hybrid ranker for recall and archival memory."""
