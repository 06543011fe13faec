"""Which encoding a text file is in."""

from charset_normalizer import from_bytes

# What Excel and Notepad write when they do not write Unicode, the commonest first. Among all the encodings that exist,
# a short text is guessed badly.
CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gbk", "cp949", "cp950"]
WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
UTF_8 = "utf-8-sig"


def guess_encoding(sample: bytes) -> str:
    """UTF-8 with a few damaged bytes is still UTF-8, so that they are reported and the rest is not garbled."""
    if sample.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in sample[:2]:
        best = from_bytes(sample, cp_isolation=WIDE, threshold=100).best()
        return best.encoding if best else "utf_16"
    text = sample.decode(errors="replace")
    foreign = len(text) - len(text.encode("ascii", "ignore"))
    if 2 * text.count("\ufffd") <= foreign or text.encode() == sample:
        return UTF_8
    matches = from_bytes(sample, cp_isolation=CODE_PAGES, preemptive_behaviour=False)
    if (best := matches.best()) is None:
        return UTF_8
    tied = [m for m in matches if m.chaos <= best.chaos and m.coherence >= best.coherence]
    return next((page for page in CODE_PAGES if any(page in m.could_be_from_charset for m in tied)), best.encoding)
