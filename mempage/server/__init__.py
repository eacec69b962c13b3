"""Memory over HTTP and MCP: `mempage serve` (the extra `serve`) and `mempage mcp` (the extra `mcp`)."""
