"""One thread against one context window. The graph and the middleware both page through it."""
