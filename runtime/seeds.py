from hashlib import sha256


def derive_seed(*parts: object) -> int:
    """A 63-bit number that depends on `parts` alone, so results do not depend on the order in which work finishes."""
    digest = sha256("\0".join(map(str, parts)).encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) >> 1
