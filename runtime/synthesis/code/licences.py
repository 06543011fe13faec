"""Names a repository's licence, for the record of each task that is made from it."""

import re

from runtime.synthesis.code.snapshots import Snapshot

UNKNOWN = "unknown"
LICENCE_FILE = re.compile(r"(?i)(?:(?:un)?licen[cs]e|copying)[^/]*")
# By SPDX name, phrases that its text has. The first that fits is taken, since one licence may mention another.
PHRASES = {
    "Apache-2.0": ("apache license", "version 2.0"),
    "MPL-2.0": ("mozilla public license version 2.0",),
    "AGPL-3.0": ("gnu affero general public license version 3,",),
    "LGPL-3.0": ("gnu lesser general public license version 3,",),
    "LGPL-2.1": ("gnu lesser general public license version 2.1,",),
    "GPL-3.0": ("gnu general public license version 3,",),
    "GPL-2.0": ("gnu general public license version 2,",),
    "MIT": ("permission is hereby granted, free of charge", "shall be included in all copies"),
    "BSD-3-Clause": ("redistribution and use in source and binary forms", "endorse or promote"),
    "BSD-2-Clause": ("redistribution and use in source and binary forms",),
    "ISC": ("distribute this software for any purpose with or without fee", "appear in all copies"),
    "Unlicense": ("free and unencumbered software released into the public domain",),
}


def licence_of(files: Snapshot) -> str:
    """Returns the names of the licences in the top folder. A text that is not well known is named by its file."""
    paths = sorted(filter(LICENCE_FILE.fullmatch, files))
    return ", ".join(dict.fromkeys(_name(path, files[path].content) for path in paths)) or UNKNOWN


def _name(path: str, content: bytes) -> str:
    text = " ".join(content.decode(errors="replace").lower().split())
    fitting = (name for name, phrases in PHRASES.items() if all(phrase in text for phrase in phrases))
    return next(fitting, f"see {path}")
