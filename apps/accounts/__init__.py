"""Users, roles, API tokens and the change log."""
