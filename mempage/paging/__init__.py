"""One thread against one window. The graph and the middleware both page through this."""
