"""Work that spans the tiers: erasing, redacting, reindexing and replacing an agent."""
