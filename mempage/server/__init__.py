"""One agent's memory, served to other assistants. It needs the extra `mcp`."""
