"""A Python file's bytes beside its syntax tree, so that an edit changes one span and keeps all comments and layout."""

import ast
import codecs
import warnings
from itertools import accumulate

Node = ast.stmt | ast.expr


class Source:
    """One parsed file. Making it raises SyntaxError or ValueError if it is not Python 3."""

    def __init__(self, content: bytes) -> None:
        with warnings.catch_warnings(action="ignore"):  # About the escapes in its strings.
            self.tree = ast.parse(content)
        self.content = content
        self.lines = content.splitlines(keepends=True)
        self._starts = [0, *accumulate(map(len, self.lines))]
        # The parser counts columns from after the mark.
        self._starts[0] = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0

    def line_start(self, number: int) -> int:
        """Returns the offset of a line, counted from 1. That of the line after the last is the file's length."""
        return self._starts[number - 1]

    def start(self, node: Node) -> int:
        return self.line_start(node.lineno) + node.col_offset

    def end(self, node: Node) -> int:
        return self.line_start(last_line(node)) + (node.end_col_offset or 0)

    def text(self, node: Node) -> bytes:
        return self.content[self.start(node) : self.end(node)]

    def has_own_lines(self, statement: ast.stmt) -> bool:
        """Says whether no other code shares a statement's first or last line."""
        before = self.content[self.line_start(statement.lineno) : self.start(statement)]
        after = self.content[self.end(statement) : self.line_start(last_line(statement) + 1)]
        return not before.strip() and after.strip()[:1] in (b"", b"#")


def first_line(statement: ast.stmt) -> int:
    """Returns the line on which a statement starts, with its decorators."""
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def last_line(node: Node) -> int:
    return node.end_lineno or node.lineno
