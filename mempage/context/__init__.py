"""Pure functions that decide what the model sees: tokens, budget, eviction and prompt text."""
