from runtime.errors import InputError


class Conflict(InputError):
    """The request is well formed, but the present state does not allow it."""
