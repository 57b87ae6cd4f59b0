"""Turns a code row's asserts into an assessor, and its solution into signatures."""

import ast
import builtins
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from schemas.errors import Invalid
from stages.banks.problems import Program, Test

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

# The parser reports over-deep nesting as RecursionError or MemoryError.
NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
_SCOPES = (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)
_CONVERSIONS = {"bool", "dict", "frozenset", "len", "list", "set", "sorted", "str", "tuple"}
# Threads share the warning filters and, in Python 3.11, the depth counter of ast.parse.
_PARSING = threading.Lock()


def parse(source: str) -> ast.Module:
    """Raises one of NOT_PYTHON; never warns about other people's escape sequences."""
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def program_of(asserts: Sequence[str], setup: str, solution: str) -> tuple[Program, str]:
    """The assessor, and the signatures that a model needs: nothing of the tests but names."""
    reference, prepared = _body(solution, "the solution"), _body(setup, "the set-up code")
    defined = {node.name: node for node in reference if isinstance(node, Definition)}
    statements = [node for text in asserts for node in _body(text.strip(), "a test")]
    seen: defaultdict[str, list[Any]] = defaultdict(list)
    for node in ast.walk(ast.Module(statements + prepared, [])):
        seen[type(node).__name__].append(node)
    imports = [ast.unparse(node) for node in seen["Import"] + seen["ImportFrom"]]
    imported = {(node.asname or node.name).split(".")[0] for node in seen["alias"]}
    bound = {node.name for node in seen["FunctionDef"] + seen["ClassDef"]}
    bound |= {node.id for node in seen["Name"] if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in seen["arg"]}
    owners = {ast.unparse(node.value) for node in seen["Attribute"]}
    modules = (owners & sys.stdlib_module_names) - defined.keys() - bound - imported
    imports += [f"import {module}" for module in sorted(modules)]
    used = {node.id for node in seen["Name"]} - modules - imported - bound
    names = sorted(name for name in used if name in defined or not hasattr(builtins, name))
    local = bound if prepared else set()
    tests = tuple(
        _take_apart(node, {*names, *local})
        for node in statements
        if not isinstance(node, ast.Import | ast.ImportFrom)
    )
    if not any(test.calls for test in tests):
        raise Invalid("no test calls the program, so any program would pass; add one that does")
    signatures = [_signature(defined[n]) if n in defined else f"def {n}(...):" for n in names]
    return Program(tests, tuple(names), setup, "\n".join(imports)), "\n".join(signatures)


def _body(source: str, what: str) -> list[ast.stmt]:
    try:
        return parse(source).body if source else []
    except NOT_PYTHON as error:
        raise Invalid(f"{what} is not valid Python ({error}); correct it") from None


def _signature(node: Definition) -> str:
    if not isinstance(node, ast.ClassDef):
        return f"def {node.name}({ast.unparse(node.args)}):"
    # Tests build instances, so the model must know which attributes the constructor sets.
    lines = [f"class {node.name}:"]
    for method in node.body:
        if isinstance(method, ast.FunctionDef):
            stored = dict.fromkeys(
                n.attr
                for n in ast.walk(method)
                if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)
            )
            note = f"  # sets {', '.join(stored)}" if stored and method.name == "__init__" else ""
            lines.append(f"    {_signature(method)}{note}")
    return "\n".join(lines)


def _take_apart(statement: ast.stmt, names: set[str]) -> Test:
    if not isinstance(statement, ast.Assert):
        raise Invalid("a test is not an assert; move other statements to the set-up code")
    lifter = _Lifter(names)
    check = ast.unparse(lifter.visit(statement.test))
    return Test(tuple(lifter.calls), check)


class _Lifter(ast.NodeTransformer):
    """Replaces each use of the program by a placeholder, and keeps it as a call."""

    def __init__(self, names: set[str]) -> None:
        self.names = names
        self.calls: list[str] = []

    def visit(self, node: ast.AST) -> ast.AST:
        if self.is_use(node):
            self.calls.append(ast.unparse(node))
            return ast.Name(f"_{len(self.calls) - 1}")
        if isinstance(node, _SCOPES) and any(map(self.is_use, ast.walk(node))):
            raise Invalid("a test calls the program in a loop or lambda; write one assert a call")
        return self.generic_visit(node)

    def is_use(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name in self.names
            case ast.Call(ast.Name(name), [only], []) if name in _CONVERSIONS - self.names:
                return self.is_use(only)
            case ast.Call(inner) | ast.Attribute(inner) | ast.Subscript(inner):
                return self.is_use(inner)
        return False
