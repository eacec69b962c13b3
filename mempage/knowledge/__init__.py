"""What an agent knows: learning facts, showing them beside a message, and forgetting them."""
