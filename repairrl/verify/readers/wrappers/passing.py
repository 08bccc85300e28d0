"""Tells from its source whether a wrapper's own `step` or `reset` leaves observations and actions alone.

Wrappers that shape rewards or keep logs do. The test is of every branch, which running them could not be.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
import types
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from repairrl.verify.readers.wrappers.tracing import Unreadable

_STEPS = ("step", "step_async", "step_wait")
_REPEATING = (ast.For, ast.While, ast.Lambda, ast.FunctionDef, ast.ListComp, ast.GeneratorExp, ast.Try)
_CHANGING_METHODS = {"fill", "sort", "put", "resize", "partition", "update", "pop", "clear", "setdefault"}
_CHANGING_FUNCTIONS = {"copyto", "put", "place", "putmask", "shuffle", "nan_to_num", "fill_diagonal", "at"}
_VIEWS = {"reshape", "ravel", "view", "squeeze", "transpose", "asarray", "values", "items", "get"}
_READING = {"copy", "astype", "tolist", "shape", "float", "int", "len", "abs", "min", "max", "sum", "uniform"}
# Each gives the same action of a Discrete space.
_CASTS = ("{}", "int({})", "np.int64({})", "{}.item()", "int({}.item())", "np.asarray({}).item()")
_MAY_CHANGE = "may change the observation or the action"


def passes_on(function: Any, method: str, layer: Any, *, in_tuple: bool) -> bool:
    """Check that it calls the method once on what it wraps, with its own action, and returns the observation.

    Returns whether that call goes through `super()`. `in_tuple` says that the observation comes with more.
    """
    tree = parsed(function, is_method=True)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    uses = [node for node in ast.walk(tree) if _is_move(node)]
    call = parents[uses[0]] if len(uses) == 1 else None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute) or call.func.attr != method:
        raise Unreadable(f"does not take exactly one {method} of the environment")
    receiver, around = ast.unparse(call.func.value), call
    is_super = receiver.startswith("super(") and receiver.endswith(")")
    while (around := parents[around]) is not tree:  # type: ignore[assignment]
        if isinstance(around, _REPEATING) or not (is_super or receiver in ("self.env", "self.venv")):
            raise Unreadable(f"does not take exactly one {method} of the environment")

    actions = [argument.arg for argument in tree.args.args[1:2] if method in _STEPS]
    casts = _CASTS if isinstance(layer.action_space, spaces.Discrete) and isinstance(layer, Env) else ("{}",)

    def is_action(node: ast.AST) -> bool:
        return ast.unparse(node) in (cast.format(name) for cast in casts for name in actions)

    renamed = [
        node.targets[0] for node in tree.body if isinstance(node, ast.Assign) and is_action(node.value)
    ]
    actions += [node.id for node in renamed if isinstance(node, ast.Name)]
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    if method in _STEPS and [*map(is_action, given)] != [True] * bool(actions):
        raise Unreadable("may change the action")
    whole, seen = _results(parents[call], in_tuple)
    for node in ast.walk(tree):
        if isinstance(node, ast.Return) and node.value is not call and method != "step_async":
            is_tuple = in_tuple and isinstance(node.value, ast.Tuple)
            value = node.value.elts[0] if is_tuple else node.value  # type: ignore[union-attr]
            if not isinstance(value, ast.Name) or value.id != (seen if is_tuple else whole):
                raise Unreadable("may change the observation")
    others = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in renamed]
    stores = [node.id for node in others if not isinstance(node.ctx, ast.Load)]
    if {*stores, whole or seen} & {*actions} or stores.count(whole or seen) > 1:
        raise Unreadable(_MAY_CHANGE)
    # An element of a flat observation is a copy. A vector environment's observations have a row each.
    is_flat = seen and not hasattr(layer, "num_envs") and len(layer.observation_space.shape or ()) == 1
    names = _aliases(tree, {*actions, whole or seen}, seen if is_flat else "")
    _check_calls(function, tree, names, type(layer), call, [function])
    return is_super


def only_reads(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    """Whether the use of a value plainly neither changes it nor hands it to anything that could."""
    match parent := parents[node]:
        case _ if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return False
        case ast.Subscript(value=inner) if inner is node:
            return only_reads(parent, parents)
        case ast.List() | ast.Tuple():
            return only_reads(parent, parents)
        case ast.Attribute(attr=word):
            return word in _READING
        case ast.Call(function, arguments) if function is not node:
            word, is_numpy = (text := ast.unparse(function)).rpartition(".")[2], text.startswith("np.")
            is_input = is_numpy and node in arguments[: getattr(vars(np).get(word), "nin", 3)]  # Not `out`.
            return word in _READING or (is_input and word not in _CHANGING_FUNCTIONS | _VIEWS)
    return isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript | ast.If)


def parsed(function: Any, *, is_method: bool) -> ast.FunctionDef:
    """A method's first parameter is renamed to `self`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
    except (OSError, TypeError, AttributeError, SyntaxError):
        tree = None
    if not isinstance(tree, ast.FunctionDef):
        raise Unreadable("has no source to read")
    if is_method and (parameters := [*tree.args.posonlyargs, *tree.args.args]):
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id == parameters[0].arg:
                node.id = "self"
        tree.args.posonlyargs, tree.args.args, parameters[0].arg = [], parameters, "self"
    return tree


def _is_move(node: ast.AST) -> bool:
    """Whether it names a `step`, or the `reset` of an environment and not, say, of a counter."""
    if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return False
    receiver = ast.unparse(node.value)
    is_env = receiver == "self" or any(word in receiver for word in ("env", "super(", "unwrapped"))
    return node.attr in _STEPS or (node.attr == "reset" and is_env)


def _results(statement: ast.AST, in_tuple: bool) -> tuple[str, str]:
    """The name that the call's whole result is given, or else that of the observation in it."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name, ""
        case ast.Assign(targets=[ast.Tuple(elts=[ast.Name(id=name), *_])]) if in_tuple:
            return "", name
        case ast.Return() | ast.Expr():
            return "", ""
    raise Unreadable("may change the observation")


def _check_calls(
    function: Any, tree: ast.FunctionDef, names: set[str], owner: type, move: ast.AST | None, path: list[Any]
) -> None:
    """Refuse a change in place to the named arrays, here or in a function of the user's that gets them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load) and _views(node, names):
            raise Unreadable(_MAY_CHANGE)
        if isinstance(node, ast.AugAssign) and _views(node.target, names):
            raise Unreadable(_MAY_CHANGE)
        if move is None and _is_move(node):
            raise Unreadable("steps or resets the environment in another method")
        if not isinstance(node, ast.Call) or node is move:
            continue
        word = ast.unparse(node.func).rpartition(".")[2]
        given = [_views(argument, names) for argument in node.args]
        by_name = {keyword.arg or "" for keyword in node.keywords if _views(keyword.value, names)}
        on_array = isinstance(node.func, ast.Attribute) and _views(node.func.value, names)
        if (on_array and word in _CHANGING_METHODS) or (any(given) and word in _CHANGING_FUNCTIONS):
            raise Unreadable(_MAY_CHANGE)
        is_method = ast.unparse(node.func) == f"self.{word}"
        callee = getattr(owner, word, None) if is_method else function.__globals__.get(ast.unparse(node.func))
        if "out" in by_name:
            raise Unreadable(_MAY_CHANGE)
        if not isinstance(callee, types.FunctionType) or callee in path:
            continue
        if any(given) or by_name or (is_method and callee.__module__ == function.__module__):
            inner = parsed(callee, is_method=is_method and inspect.getattr_static(owner, word) is callee)
            parameters = [argument.arg for argument in inner.args.args if argument.arg != "self"]
            passed = {name for name, is_given in zip(parameters, given, strict=False) if is_given}
            kept = {name for name in names if name.startswith("self.")}
            _check_calls(
                callee, inner, _aliases(inner, passed | by_name | kept), owner, None, [*path, callee]
            )


def _aliases(tree: ast.FunctionDef, names: set[str], flat: str = "") -> set[str]:
    """The names, and those that may come to share memory with them."""
    names, count = set(names), 0
    while count != (count := len(names)):
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and _views(node.value, names):
                for target in node.targets:
                    match target, node.value:
                        case (ast.Tuple(), ast.Name(id=name)) | (
                            _,
                            ast.Subscript(ast.Name(name), ast.Constant()),
                        ) if name == flat:
                            pass
                        case _:
                            names |= set(map(ast.unparse, getattr(target, "elts", [target])))
            elif isinstance(node, ast.For) and _views(node.iter, names):
                names |= {each.id for each in ast.walk(node.target) if isinstance(each, ast.Name)}
            elif isinstance(node, ast.NamedExpr) and _views(node.value, names):
                names.add(node.target.id)
    return names


def _views(node: ast.AST, names: set[str]) -> bool:
    """Whether the expression may be one of the named arrays, or a view of it."""
    match node:
        case ast.Name() | ast.Attribute() if ast.unparse(node) in names:
            return True
        case ast.Subscript(value=inner) | ast.Attribute(value=inner, attr="T" | "flat"):
            return _views(inner, names)
        case ast.Call(func=ast.Attribute(value=inner, attr=word)) if word in _VIEWS:
            return any(_views(each, names) for each in (inner, *node.args))
    return False
