"""Reasoning at the start of a turn, as Qwen, DeepSeek and Granite mark it."""

OPEN, CLOSE = "<think>", "</think>"
# Granite 3.2 uses words, and 3.3 wraps what follows.
IN_WORDS = ("Here is my thought process:", "Here is my response:")
RESPONSE = ("<response>", "</response>")


def split_reasoning(text: str, opened: bool = False) -> tuple[str, str | None]:
    """The reasoning, and the rest, which is None if it never closes. `opened` says that the template began it."""
    start = (OPEN if opened else "") + text.lstrip().removeprefix(OPEN if opened else "")
    for opening, closing in ((OPEN, CLOSE), IN_WORDS):
        if start.startswith(opening):
            reasoning, closed, rest = start.removeprefix(opening).partition(closing)
            rest = rest.strip().removeprefix(RESPONSE[0]).removesuffix(RESPONSE[1])
            return reasoning.strip(), rest if closed else None
    return "", text
