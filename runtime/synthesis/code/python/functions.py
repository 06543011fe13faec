"""Finds the functions and methods of a Python file."""

import ast
from collections.abc import Iterator
from textwrap import dedent

from runtime.synthesis.code.language import Edit, Function
from runtime.synthesis.code.python.bugs import bugs_in
from runtime.synthesis.code.python.source import Source, first_line, last_line

Definition = ast.FunctionDef | ast.AsyncFunctionDef
STUB = b"raise NotImplementedError"


def functions_of(path: str, content: bytes) -> list[Function]:
    """Lists a file's functions. One that is defined inside another counts as a part of that."""
    try:
        source = Source(content)
        return [_describe(path, name, source, node) for name, node in _definitions(source.tree, "")]
    except (SyntaxError, ValueError, RecursionError):
        return []


def _definitions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, Definition]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _definitions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.stmt | ast.ExceptHandler):
            yield from _definitions(node, prefix)


def _describe(path: str, name: str, source: Source, node: Definition) -> Function:
    is_documented = ast.get_docstring(node) is not None
    body = node.body[1:] if is_documented else node.body
    removal = _removal(source, node, body)
    start = source.line_start(first_line(node))
    heading = source.content[start : removal.start if removal else start].decode(errors="replace")
    return Function(
        path=path,
        name=name,
        first_line=first_line(node),
        text=source.content[start : source.end(node)],
        heading=dedent(heading.replace("\r\n", "\n")).strip(),
        is_documented=is_documented,
        removal=removal,
        bugs=bugs_in(source, body),
    )


def _removal(source: Source, node: Definition, body: list[ast.stmt]) -> Edit | None:
    """Returns the edit that leaves only the signature and the docstring. Comments would describe the body."""
    if not body or _is_stub(body) or not source.has_own_lines(body[0]):
        return None
    indent = source.lines[body[0].lineno - 1][: body[0].col_offset]
    first, last = first_line(body[0]), last_line(node)
    heading_ends = node.lineno if body[0] is node.body[0] else last_line(node.body[0])
    while first - 1 > heading_ends and source.lines[first - 2].strip()[:1] in (b"", b"#"):
        first -= 1
    while last < len(source.lines) and source.lines[last].startswith(indent + b"#"):
        last += 1
    ending = b"\r\n" if source.lines[first - 1].endswith(b"\r\n") else b"\n"
    return Edit(source.line_start(first), source.line_start(last + 1), indent + STUB + ending, "removed the body")


def _is_stub(body: list[ast.stmt]) -> bool:
    match body:
        case [ast.Pass() | ast.Raise() | ast.Expr(value=ast.Constant()) | ast.Return(value=None | ast.Constant())]:
            return True
    return False
