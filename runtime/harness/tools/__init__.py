"""The built-in tools that belong to one episode: they work in its sandbox, or keep its state."""
