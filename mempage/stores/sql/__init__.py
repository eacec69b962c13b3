"""SQL on both back ends: the dialects, the schema and the word lists."""
