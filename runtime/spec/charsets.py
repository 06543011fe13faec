"""Says which encoding a text file is in."""

import chardet

# What Excel and Notepad write when they do not write Unicode. Among all the encodings that exist, a short text is
# guessed badly.
CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gbk", "cp949", "cp950"]
UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def encoding_of(start: bytes, code_pages: list[str] = CODE_PAGES) -> str:
    """Returns the encoding of a file that begins with these bytes."""
    # Plain ASCII says nothing of the rest of the file, and UTF-8 includes it. A zero byte may be half of UTF-16.
    if start.isascii() and b"\0" not in start:
        return "utf-8"
    found = chardet.detect(start, max_bytes=len(start) + 1, include_encodings=UNICODE + code_pages, compat_names=False)
    return "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])
