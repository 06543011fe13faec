"""Outside services that an admin has registered, with their secrets."""
