"""Cuts the program out of a completion, leaving out prose and the model's own examples."""

import ast
import re
import textwrap
from collections.abc import Collection

from stages.banks.asserts import NOT_PYTHON, Definition, parse

_FENCE = re.compile(
    r"""(?: ^(?P<indent>[ \t]*+)(?:```++|~~~++) | (?<!`)```++(?=\w*+[ \t]*+$|python) )
        (?P<language> (?:python3?|py)\b | [\w+\#-]++(?=[ \t]*+$) )? [ \t]*+
    | (?P<tag> \[/?PYTHON\] | \[BEGIN\] | \[DONE\] | ^<(?:code|answer)>
        | </(?:code|answer|think)>(?!['"]) | \[/THINK\] )""",
    re.MULTILINE | re.VERBOSE,
)
_INLINE = re.compile(r"`((?:def|class|import|from) [^`]++|\w++ = lambda\b[^`]++)`")
_TOP_LEVEL = re.compile(r"\n(?=[^\s#)\]}])(?!(?:else|elif|except|finally)\b)")
_CODE = re.compile(r"(?:def|class|import|from|async|for|while|if|try)\b|@|[\w.\[\], ]++[=:(]")
_EXAMPLE_NAMES = {"print", "input", "main", "__name__"}


def program_in(text: str, names: Collection[str]) -> str | None:
    """The code of all blocks in order, so that a later definition replaces an earlier one.

    Examples are dropped, and statements that do not define one of `names` may fail without
    harm. None if there is no code that defines any of `names`.
    """
    blocks, unclosed = _blocks(text)
    body = [statement for block in blocks for statement in _statements(block)]
    # A block that was cut off counts only if the whole ones lack something.
    if not set(names) <= _bound_by(body):
        body += _statements(unclosed)
    if not set(names) & _bound_by(body):
        body += [statement for span in _INLINE.findall(text) for statement in _statements(span)]
    futures, kept, defined = [], [], False
    for statement in body:
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            futures.append(statement)
        elif not isinstance(statement, ast.ImportFrom) and _binds(statement) & set(names):
            defined = True
            kept.append(statement)
        elif not _is_example(statement, names):
            defined |= bool(_binds(statement) & set(names))
            ignore = ast.ExceptHandler(ast.Name("Exception"), None, [ast.Pass()])
            kept.append(ast.Try([statement], [ignore], [], []))
    try:
        return ast.unparse(ast.Module([*futures, *kept], [])) if defined else None
    except NOT_PYTHON:
        return None


def _blocks(text: str) -> tuple[list[str], str]:
    """The stretches between fences, prose included, and the last if its fence never closes."""
    blocks, start = [], 0
    opened: int | None = None  # the open fence's indentation
    for fence in _FENCE.finditer(text):
        indent = len(fence["indent"] or "")
        if opened is not None and indent > opened + 3:
            continue  # an example in a docstring
        blocks.append(text[start : fence.start()])
        start = fence.end()
        if not fence["tag"]:
            opened = indent if opened is None or fence["language"] else None
    return (blocks, text[start:]) if opened is not None else ([*blocks, text[start:]], "")


def _statements(block: str) -> list[ast.stmt]:
    """A block's statements; if it is not all Python, those of its top-level parts that are."""
    block = textwrap.dedent(block).strip()
    if (whole := _parsed(block)) is not None:
        return whole
    found, decorators = [], ""
    for part in _TOP_LEVEL.split(block):
        if part.startswith("@"):
            decorators += part + "\n"
            continue
        if _CODE.match(part):
            found += _parsed(decorators + part) or []
        decorators = ""
    return found


def _parsed(source: str) -> list[ast.stmt] | None:
    try:
        body = parse(source).body
    except NOT_PYTHON:
        return None
    return [node for node in body if not _is_stub(node) and not isinstance(node, ast.Return)]


def _is_stub(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and all(
        isinstance(line, ast.Pass)
        or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in node.body
    )


def _bound_by(body: list[ast.stmt]) -> set[str]:
    return {name for statement in body for name in _binds(statement)}


def _binds(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.Assign(targets):
            return {target.id for target in targets if isinstance(target, ast.Name)}
        case ast.ImportFrom(names=aliases):
            return {alias.asname or alias.name for alias in aliases}
        case ast.If(body=body) | ast.Try(body=body):
            return {inner.name for inner in body if isinstance(inner, Definition)}
    return set()


def _is_example(statement: ast.stmt, names: Collection[str]) -> bool:
    if isinstance(statement, Definition):
        return False
    return any(
        isinstance(node, ast.Assert)
        or (isinstance(node, ast.Name) and (node.id in names or node.id in _EXAMPLE_NAMES))
        or (isinstance(node, ast.Attribute) and node.attr == "main")
        for node in ast.walk(statement)
    )
