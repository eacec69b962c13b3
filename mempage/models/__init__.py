"""Chat and embedding models: set-up, provider quirks and the offline stand-in."""
