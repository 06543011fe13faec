"""Writes sizes for people to read, in the same way on the pages and in a terminal."""


def size_as_text(count: float) -> str:
    """Writes a count of bytes in a fitting unit."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
