"""Programs, handles, and what running nodes can ask of their launcher."""
