"""Generates the mutants of a function, and installs one in the running process."""

import ast
import inspect
from collections.abc import Iterator
from importlib import import_module
from itertools import count
from types import CodeType, FunctionType
from typing import NamedTuple

from cosmic_ray import plugins
from cosmic_ray.mutating import mutate_code

# `is` in place of `==` tests which integers CPython caches, and not the rules.
OPERATORS = [
    plugins.get_operator(name)
    for name in plugins.operator_names()
    if not name.endswith(("_Is", "_IsNot")) or "Operator_Is" in name
]


class Target(NamedTuple):
    module: str
    name: str  # the function's qualified name

    def get_function(self) -> FunctionType:
        return list_functions(self.module)[self.name]


class Mutant(NamedTuple):
    target: Target
    module_source: str
    old_line: str
    new_line: str

    def install(self) -> None:
        """The function keeps its identity, so the table and all importers run the mutant."""
        function = self.target.get_function()
        module_code = compile(self.module_source, function.__code__.co_filename, "exec")
        [function.__code__] = (
            code for code in _walk_code(module_code) if code.co_qualname == self.target.name
        )


def list_functions(module_name: str) -> dict[str, FunctionType]:
    """Return the functions and methods that the module's source defines."""
    module = import_module(module_name)
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    members = [each for owner in (module, *classes) for each in vars(owner).values()]
    unwrapped = (getattr(each, "fget", getattr(each, "__func__", each)) for each in members)
    return {
        each.__qualname__: each
        for each in unwrapped
        if isinstance(each, FunctionType) and each.__code__.co_filename == module.__file__
    }


def generate_mutants(target: Target) -> list[Mutant]:
    """Cosmic Ray receives one function at a time, since it parses its input for each mutant."""
    module_lines = inspect.getsource(import_module(target.module)).splitlines(keepends=True)
    lines, first_line_number = inspect.getsourcelines(target.get_function())
    prefix = "".join(module_lines[: first_line_number - 1])
    suffix = "".join(module_lines[first_line_number - 1 + len(lines) :])
    header = "if True:\n" if lines[0].startswith(" ") else ""  # a method is indented
    source = header + "".join(lines)
    mutants = []
    for mutated in dict.fromkeys([*_delete_statements(source), *_apply_operators(source)]):
        if _dump_logic(mutated) not in (_dump_logic(source), None):
            text = mutated.removeprefix(header)
            pairs = zip(lines, text.splitlines(keepends=True), strict=False)
            old_line, new_line = next((old, new) for old, new in pairs if old != new)
            mutants.append(
                Mutant(target, prefix + text + suffix, old_line.strip(), new_line.strip())
            )
    return mutants


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _walk_code(constant)


def _dump_logic(source: str) -> list[str] | None:
    """Return the function's body without assertions, or None if the mutant is meaningless."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # `|` in a pattern was mutated as an operator
        return None
    if any(map(_is_string_ordering, nodes)):
        return None
    function = next(node for node in nodes if isinstance(node, ast.FunctionDef))
    return [ast.dump(node) for node in function.body if not isinstance(node, ast.Assert)]


def _is_string_ordering(node: ast.AST) -> bool:
    """As in `outcome <= "fail"`, which depends only on how the outcomes are spelled."""
    match node:
        case ast.Compare(_, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [ast.Constant(str())]):
            return True
    return False


def _apply_operators(source: str) -> Iterator[str]:
    for operator in OPERATORS:
        for occurrence in () if operator.arguments() else count():
            if (text := mutate_code(source, operator(), occurrence)) is None:
                break
            yield text


def _delete_statements(source: str) -> Iterator[str]:
    """Cosmic Ray has no operator that deletes an assignment or a call."""
    lines = source.split("\n")
    for node in ast.walk(ast.parse(source)):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if isinstance(node, ast.stmt) and (is_call or isinstance(node, ast.Assign | ast.AugAssign)):
            replacement = " " * node.col_offset + "pass"
            yield "\n".join([*lines[: node.lineno - 1], replacement, *lines[node.end_lineno :]])
