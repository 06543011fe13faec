"""Reads a model's Python without running it, to find common faults early. The sandbox is what makes it safe."""

import ast

from runtime.synthesis.funnel import Dropped

# Those that give the same results on any day and on any machine.
MODULES = (
    *("__future__", "calendar", "collections", "csv", "datetime", "decimal", "difflib", "email", "enum", "fractions"),
    *("functools", "io", "itertools", "json", "math", "operator", "pathlib", "re", "sqlite3", "statistics", "string"),
    *("typing", "unicodedata", "xml"),
)
CLOCK_METHODS = {"now", "today", "utcnow"}
CLOCK_IN_SQL = ("current_timestamp", "current_date", "'now'", "random()")
CODE_RULES = f"Import only from: {', '.join(MODULES[1:])}. Use neither the clock nor chance."


def functions_in(code: str, name: str) -> dict[str, ast.FunctionDef]:
    """Returns the functions at the top of a module. Raises Dropped if it breaks a rule. `name` starts the reason."""
    try:
        module = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Dropped(f"{name} does not run", f"It is not valid Python: {error}") from None
    for node in ast.walk(module):
        if foreign := [imported for imported in _imports(node) if imported.partition(".")[0] not in MODULES]:
            raise Dropped(f"{name} imports a module that it may not", f"It imports {foreign[0]}. {CODE_RULES}")
        if _varies(node):
            raise Dropped(f"{name} depends on the clock or on chance", f"Use the workspace's date: {ast.unparse(node)}")
    return {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}


def depends_on_clock(sql: str) -> bool:
    """Says whether SQL reads the clock, or draws a number."""
    return any(words in sql.lower() for words in CLOCK_IN_SQL)


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return ["." * node.level + (node.module or "")] if isinstance(node, ast.ImportFrom) else []


def _varies(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr=method)):
            return method in CLOCK_METHODS
        case ast.Constant(value=str(text)):
            return depends_on_clock(text)
    return False
