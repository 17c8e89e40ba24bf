"""Syntax trees for code that has no source, such as a function typed at the prompt, read from its bytecode.

Only straight runs of simple instructions are understood. After any other, and wherever a jump lands, what
was on the stack is taken to be `...`, so a tree may say less than the code did and never more.
"""

import ast
import dis
from types import CodeType
from typing import Any, NamedTuple

_OPERATORS: dict[str, type[ast.operator]] = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod, "**": ast.Pow,
    "<<": ast.LShift, ">>": ast.RShift,
}  # fmt: skip
# The NULL or `self` under a call is left off the stack, since its place differs between Pythons.
_WITHOUT_EFFECT = {
    "PUSH_NULL",
    "PRECALL",
    "KW_NAMES",
    "NOP",
    "RESUME",
    "EXTENDED_ARG",
    "LIST_TO_TUPLE",
    "NOT_TAKEN",
}
_VARIABLES = ("FAST", "DEREF", "GLOBAL", "NAME")


class Decompiled(NamedTuple):
    """The assignments, calls and returns of one code object, in the order of their instructions."""

    statements: list[ast.stmt]
    sites: dict[int, tuple[ast.expr, ast.stmt | None]]  # by instruction offset: its expression and statement
    branching_lines: set[int]  # a statement on one of these may not have run


def decompile(code: CodeType) -> Decompiled:
    instructions = list(dis.get_instructions(code))
    loops = [range(each.argval, each.offset) for each in instructions if "BACKWARD" in each.opname]
    reader = _Reader(code)
    for place, instruction in enumerate(instructions):
        # A frame reports a call at the instruction that prepares it, or at its last cache entry.
        before = instructions[place - 1]
        start = before.offset if before.opname == "PRECALL" else instruction.offset
        end = instructions[place + 1].offset if place + 1 < len(instructions) else len(code.co_code)
        reader.is_in_loop = any(instruction.offset in loop for loop in loops)
        reader.read(instruction, before, range(start, end, 2))
    reader.end_statement()
    return reader.result


def _unknown() -> ast.expr:
    return ast.Constant(...)


def _constant(value: Any) -> ast.expr:
    if type(value) is slice:
        return ast.Slice(*map(_constant, (value.start, value.stop, value.step)))
    return (
        ast.Tuple([_constant(item) for item in value], ast.Load())
        if type(value) is tuple
        else ast.Constant(value)
    )


class _Reader:
    """Runs instructions on a stack of expressions."""

    def __init__(self, code: CodeType) -> None:
        self.result = Decompiled([], {}, set())
        self.is_in_loop = False
        self._constants = code.co_consts
        self._stack: list[ast.expr] = []
        self._keywords: tuple[str, ...] = ()
        self._begin_statement()

    def _begin_statement(self) -> None:
        self._lines: list[int] = []
        self._stores: list[tuple[ast.expr, ast.expr]] = []
        self._sites: dict[int, ast.expr] = {}

    def end_statement(self, statement: ast.stmt | None = None) -> None:
        if self._stores:  # together, since `a, b = b, a` reads both before it assigns either
            targets, values = map(list, zip(*self._stores))
            statement = ast.Assign([ast.Tuple(targets, ast.Store())], ast.Tuple(values, ast.Load()), lineno=0)
        if statement and self._lines:
            statement.lineno, statement.end_lineno, statement.col_offset = (
                min(self._lines),
                max(self._lines),
                0,
            )
            statement.end_col_offset = 0
            self.result.statements.append(statement)
        self.result.sites.update({offset: (node, statement) for offset, node in self._sites.items()})
        self._stack.clear()
        self._begin_statement()

    def _pop(self, count: int) -> list[ast.expr]:
        return [self._stack.pop() if self._stack else _unknown() for _ in range(count)][::-1]

    def read(self, instruction: dis.Instruction, before: dis.Instruction, offsets: range) -> None:
        name, line = instruction.opname, instruction.positions and instruction.positions.lineno
        if instruction.is_jump_target:
            self.end_statement()
        if line and (instruction.is_jump_target or "JUMP" in name):
            self.result.branching_lines.add(line)
        if name == "KW_NAMES":
            self._keywords = self._constants[instruction.arg or 0]
        if name in _WITHOUT_EFFECT or instruction.argrepr == "INTRINSIC_LIST_TO_TUPLE":
            return
        self._lines += [line] if line else []
        if name.startswith(("LOAD_", "STORE_")) and name.split("_")[1] in _VARIABLES and "CLEAR" not in name:
            self._variables(name, instruction.argval, line)
        elif (node := self._expression(instruction, before)) is not None:
            self._stack.append(node)
            self._sites.update(dict.fromkeys(offsets, node))
        elif not self._rearrange(name, instruction.arg or 0):
            self._consume(instruction, offsets)

    def _variables(self, name: str, variables: str | tuple[str, ...], line: int | None) -> None:
        """Later Pythons do two loads or stores in one instruction, as in STORE_FAST_LOAD_FAST."""
        actions = [word for word in name.split("_") if word in ("LOAD", "STORE")]
        for action, variable in zip(actions, (variables,) if isinstance(variables, str) else variables):
            if action == "LOAD":
                self._lines += [line] if line else []
                self._stack.append(ast.Name(variable, ast.Load()))
            else:
                self._store(ast.Name(variable, ast.Store()))

    def _store(self, target: ast.expr) -> None:
        [value] = self._pop(1)
        # What a loop computes may depend on its number of rounds, which the trees do not show.
        is_computed = self.is_in_loop and any(isinstance(node, ast.BinOp) for node in ast.walk(value))
        self._stores.append((target, _unknown() if is_computed else value))
        if not self._stack:
            self.end_statement()

    def _expression(self, instruction: dis.Instruction, before: dis.Instruction) -> ast.expr | None:
        count, load = instruction.arg or 0, ast.Load()
        match "BINARY_SUBSCR" if instruction.argrepr == "[]" else instruction.opname:
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                return _constant(instruction.argval)
            case "LOAD_ATTR" | "LOAD_METHOD":
                return ast.Attribute(self._pop(1)[0], instruction.argval, load)
            case "LOAD_SUPER_ATTR":
                return ast.Attribute(ast.Call(self._pop(3)[0], [], []), instruction.argval, load)
            case "BINARY_OP":
                (left, right), kind = self._pop(2), _OPERATORS.get(instruction.argrepr.removesuffix("="))
                if instruction.argrepr == "|=":  # it changes a dict, which other variables may hold too
                    return ast.Call(ast.Attribute(left, "__ior__", load), [right], [])
                return ast.BinOp(left, kind(), right) if kind else _unknown()
            case "UNARY_NEGATIVE":
                return ast.UnaryOp(ast.USub(), self._pop(1)[0])
            case "BINARY_SUBSCR":
                container, index = self._pop(2)
                return ast.Subscript(container, index, load)
            case "BINARY_SLICE":
                container, start, stop = self._pop(3)
                return ast.Subscript(container, ast.Slice(start, stop, None), load)
            case "BUILD_SLICE":
                return ast.Slice(*[*self._pop(count), None][:3])
            case "BUILD_TUPLE" | "BUILD_LIST":
                return ast.Tuple(self._pop(count), load)
            case "LIST_APPEND" | "LIST_EXTEND" if count == 1:
                start, added = self._pop(2)
                last = ast.Starred(added, load) if instruction.opname == "LIST_EXTEND" else added
                return ast.Tuple([ast.Starred(start, load), last], load)
            case "BUILD_MAP":
                parts = self._pop(2 * count)
                return ast.Dict([*parts[::2]], parts[1::2])
            case "DICT_MERGE" if count == 1:
                return ast.Dict([None, None], self._pop(2))
            case "CALL" | "CALL_KW":
                return self._call(count, instruction.opname == "CALL_KW")
            case "CALL_FUNCTION_EX":
                has_keywords = before.opname != "PUSH_NULL" if instruction.arg is None else count & 1
                keywords = [ast.keyword(None, value) for value in self._pop(has_keywords)]
                callee, positional = self._pop(2)
                return ast.Call(callee, [ast.Starred(positional, load)], keywords)
        return None

    def _call(self, count: int, has_names_on_stack: bool) -> ast.expr:
        names, self._keywords = self._keywords, ()
        if has_names_on_stack:
            names = tuple(name.value for name in self._pop(1)[0].elts)  # type: ignore[attr-defined]
        callee, *arguments = self._pop(count + 1)
        first = count - len(names)
        return ast.Call(callee, arguments[:first], list(map(ast.keyword, names, arguments[first:])))

    def _rearrange(self, name: str, count: int) -> bool:
        if name == "UNPACK_SEQUENCE":
            [whole] = self._pop(1)
            self._stack += [
                ast.Subscript(whole, ast.Constant(place), ast.Load()) for place in reversed(range(count))
            ]
        elif name == "COPY":
            top = self._pop(count)
            self._stack += [*top, top[0]]
        elif name == "SWAP":
            top = self._pop(count)
            self._stack += [top[-1], *top[1:-1], top[0]]
        return name in ("UNPACK_SEQUENCE", "COPY", "SWAP")

    def _consume(self, instruction: dis.Instruction, offsets: range) -> None:
        match instruction.opname:
            case "STORE_ATTR":
                self._store(ast.Attribute(self._pop(1)[0], instruction.argval, ast.Store()))
            case "STORE_SUBSCR" | "STORE_SLICE":
                container, *index = self._pop(2 + (instruction.opname == "STORE_SLICE"))
                target = ast.Subscript(
                    container, ast.Slice(index[0], index[1], None) if index[1:] else index[0], ast.Store()
                )
                self._sites.update(dict.fromkeys(offsets, target))
                self._store(target)
            case "POP_TOP":
                self.end_statement(ast.Expr(self._pop(1)[0]))
            case "RETURN_VALUE":
                self.end_statement(ast.Return(self._pop(1)[0]))
            case _:
                self.end_statement()
