"""The bugs that can be planted in Python code. Each is a slip that a programmer could make, and leaves no mark."""

import ast
from collections.abc import Iterable, Iterator

from runtime.synthesis.code.language import Edit
from runtime.synthesis.code.python.source import Node, Source, last_line

# Each operator as it is written, and what it may be mistaken for.
OPERATORS: dict[type[ast.AST], tuple[bytes, list[bytes]]] = {
    ast.Eq: (b"==", [b"!="]),
    ast.NotEq: (b"!=", [b"=="]),
    ast.Lt: (b"<", [b"<=", b">"]),
    ast.LtE: (b"<=", [b"<", b">="]),
    ast.Gt: (b">", [b">=", b"<"]),
    ast.GtE: (b">=", [b">", b"<="]),
    ast.Is: (b"is", [b"is not"]),
    ast.IsNot: (b"is not", [b"is"]),
    ast.In: (b"in", [b"not in"]),
    ast.NotIn: (b"not in", [b"in"]),
    ast.And: (b"and", [b"or"]),
    ast.Or: (b"or", [b"and"]),
    ast.Add: (b"+", [b"-"]),
    ast.Sub: (b"-", [b"+"]),
    ast.Mult: (b"*", [b"+"]),
    ast.Div: (b"/", [b"*", b"//"]),
    ast.FloorDiv: (b"//", [b"/"]),
    ast.BitOr: (b"|", [b"&"]),
    ast.BitAnd: (b"&", [b"|"]),
    ast.LShift: (b"<<", [b">>"]),
    ast.RShift: (b">>", [b"<<"]),
}
# These need no brackets after `not`, or when they change places with a neighbour.
SIMPLE = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant)
# A statement that is longer than this is more than a slip to leave out.
MOST_LINES_LEFT_OUT = 4


def bugs_in(source: Source, body: list[ast.stmt]) -> list[Edit]:
    """Lists the bugs that can be planted in a function's statements."""
    bugs = list(_omissions(source, body))
    for node in _walk(body):
        bugs += _slips(source, node)
        for block in ("body", "orelse"):
            if isinstance(statements := getattr(node, block, None), list):
                bugs += _omissions(source, statements)
    return bugs


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        # Before Python 3.12, the positions inside an f-string are not to be trusted.
        if not isinstance(node, ast.JoinedStr):
            yield node
            yield from _walk(ast.iter_child_nodes(node))


def _slips(source: Source, node: ast.AST) -> Iterator[Edit]:
    """Yields the small changes to one node."""
    match node:
        case (
            ast.Compare(left=left, ops=[operator], comparators=[right])
            | ast.BinOp(left=left, op=operator, right=right)
            | ast.BoolOp(op=operator, values=[left, right, *_])
            | ast.AugAssign(target=left, op=operator, value=right)
        ):
            yield from _other_operators(source, left, operator, right)
        case ast.UnaryOp(op=ast.Not()):
            yield _replace(source, node, source.text(node).removeprefix(b"not").lstrip(), "lost a negation")
        case ast.If(test=test) | ast.While(test=test) | ast.IfExp(test=test) if isinstance(test, SIMPLE):
            yield _replace(source, test, b"not " + source.text(test), "negated a condition")
        case ast.Constant(value=bool(value)):
            yield _replace(source, node, str(not value).encode(), "flipped a truth value")
        case ast.Constant(value=int(value)) if source.text(node).isdigit():
            yield _replace(source, node, str(value + 1).encode(), "off by one")
        case ast.Call(args=[first, second, *_]) | ast.Return(value=ast.Tuple(elts=[first, second, *_])):
            yield from _swap(source, first, second)
        case ast.Break():
            yield _replace(source, node, b"continue", "confused break and continue")
        case ast.Continue():
            yield _replace(source, node, b"break", "confused break and continue")


def _replace(source: Source, node: Node, text: bytes, name: str) -> Edit:
    return Edit(source.start(node), source.end(node), text, name)


def _other_operators(source: Source, left: ast.expr, operator: ast.AST, right: ast.expr) -> Iterator[Edit]:
    written, others = OPERATORS.get(type(operator), (b"", []))
    # The tree gives no position for an operator. Brackets and comments may stand beside it.
    between = source.content[source.end(left) : source.start(right)]
    if b"#" not in between and written in between:
        for other in others:
            yield Edit(source.end(left), source.start(right), between.replace(written, other), "changed an operator")


def _swap(source: Source, first: ast.expr, second: ast.expr) -> Iterator[Edit]:
    if isinstance(first, SIMPLE) and isinstance(second, SIMPLE) and source.text(first) != source.text(second):
        between = source.content[source.end(first) : source.start(second)]
        text = source.text(second) + between + source.text(first)
        yield Edit(source.start(first), source.end(second), text, "swapped two values")


def _omissions(source: Source, block: list[ast.stmt]) -> Iterator[Edit]:
    """Yields the edits that each leave one statement out of a block."""
    if len(block) < 2:
        return
    for statement in block:
        is_short = last_line(statement) - statement.lineno < MOST_LINES_LEFT_OUT
        if _may_be_forgotten(statement) and is_short and source.has_own_lines(statement):
            start, end = source.line_start(statement.lineno), source.line_start(last_line(statement) + 1)
            yield Edit(start, end, b"", "left out a statement")


def _may_be_forgotten(statement: ast.stmt) -> bool:
    """Says whether the code reads as whole without a statement. Without a variable's first value, it does not."""
    match statement:
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript()]) | ast.AugAssign() | ast.Delete():
            return True
        case ast.Expr(value=ast.Call()) | ast.If(orelse=[]):
            return True
    return False
