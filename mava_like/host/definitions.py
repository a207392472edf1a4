"""What defines a class or function that has no file to itself: one in a script or in a notebook."""

import ast
import contextlib
import dis
import inspect
import symtable
import types
from collections.abc import Iterator
from typing import Any

_LAUNCHING = {"train", "sweep", "run_script", "build_program"}


def text_that_defines(name: str, text: str) -> str:
    """Returns a file's whole text, or only the statements that `name` needs if the file launches runs.

    A launch script is edited to ask for more seeds or steps, which leaves its environment as it was.
    """
    tree = ast.parse(text)
    calls = {ast.unparse(x.func) for x in ast.walk(tree) if isinstance(x, ast.Call)}
    imported = [x for x in ast.walk(tree) if isinstance(x, ast.Import | ast.ImportFrom)]
    launchers = set()
    for node in imported:
        for alias in node.names:
            if isinstance(node, ast.Import) and alias.name == "mava_like":
                launchers |= {f"{alias.asname or alias.name}.{each}" for each in _LAUNCHING}
            elif getattr(node, "module", None) == "mava_like" and alias.name in _LAUNCHING:
                launchers.add(alias.asname or alias.name)
    if not calls & launchers:
        return text
    modules = {(a.asname or a.name).partition(".")[0] for node in imported for a in node.names}
    statements = [(node, *_names_in(node, modules)) for node in tree.body]
    needed, kept = {name}, set[ast.stmt]()
    if not any(name in written for _, written, _ in statements):
        return text
    needed.add("*")
    while added := [each for each in statements if each[0] not in kept and each[1] & needed]:
        kept.update(node for node, _, _ in added)
        needed.update(*(read for _, _, read in added))
    return "\n".join(ast.unparse(node) for node in tree.body if node in kept)


def _names_in(statement: ast.stmt, modules: set[str]) -> tuple[set[str], set[str]]:
    """Returns the global names that a statement binds or may change, and those that it reads."""
    top = symtable.symtable(ast.unparse(statement), "script", "exec")
    written = {x.get_name() for x in top.get_symbols() if x.is_assigned() or x.is_imported()}
    read, tables = set(), [top]
    for table in tables:
        tables += table.get_children()
        symbols = [x for x in table.get_symbols() if table is top or x.is_global()]
        read |= {x.get_name() for x in symbols if x.is_referenced()}
        written |= {x.get_name() for x in symbols if x.is_declared_global()}
    for node in ast.walk(statement):
        if isinstance(node, ast.alias) and node.name == "*":
            written.add("*")
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            written |= {_root(node)} & read
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            called = node.value.func  # A method may change its object, as `WALLS.append(3)` does.
            if isinstance(called, ast.Attribute):
                written |= ({_root(called)} & read) - modules
    return written, read


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def compiled_definition(target: Any) -> tuple[str, str, list[Any]]:
    """Describes a definition from a notebook by its bytecode, which every process has.

    Returns:
        That description, as much source as Python has kept, and the outside objects that it uses.
    """
    lines, sources, outside = [], [], []
    pending, seen = [target], set()
    for each in pending:
        each = getattr(each, "fget", each) if isinstance(each, property) else each
        each = each.__func__ if isinstance(each, staticmethod | classmethod) else each
        is_definition = inspect.isclass(each) or inspect.isfunction(each)
        if _is_constant(each):
            lines.append(repr(each))
        elif inspect.ismodule(each) or (is_definition and each.__module__ != "__main__"):
            outside.append(each)
        elif is_definition and each not in seen:
            seen.add(each)
            if inspect.isclass(each):
                members = sorted(vars(each).items())
                pending += each.__bases__
                pending += [x for name, x in members if callable(x) or not name.startswith("__")]
                continue
            with contextlib.suppress(OSError):
                sources.append(inspect.getsource(each))
            pending += each.__defaults__ or ()
            for step in _instructions(each.__code__):
                is_set = isinstance(step.argval, frozenset)
                value = sorted(map(repr, step.argval)) if is_set else step.argval
                lines.append(f"{step.opname} {value!r}")
                if step.opname == "LOAD_GLOBAL":
                    pending.append(each.__globals__.get(step.argval))
    return "\n".join(lines), "\n".join(sources or lines), outside


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, str | bytes | int | float)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _instructions(step.argval)
        else:
            yield step
