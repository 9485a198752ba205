"""Other ways to spell one rewrite. The graph may hold the transpose of what the user wrote."""

import ast
from collections.abc import Iterator

_MARKS = ("T", "mT")


def spellings(written: ast.expr, rewritten: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Both sides with their transposes moved inward, then transposed, then without the factors
    that they share."""
    mark = "mT" if ".mT" in ast.unparse(written) else "T"
    old, new = _inward(written, False, mark), _inward(rewritten, False, mark)
    while True:
        yield old, new
        yield _inward(old, True, mark), _inward(new, True, mark)
        match old, new:
            case ast.BinOp(a, ast.MatMult(), b), ast.BinOp(c, ast.MatMult(), d):
                if ast.dump(b) == ast.dump(d):
                    old, new = a, c
                    continue
                if ast.dump(a) == ast.dump(c):
                    old, new = b, d
                    continue
        return


def _inward(node: ast.expr, flips: bool, mark: str) -> ast.expr:
    """The expression, or its transpose."""
    match node:
        case ast.Attribute(value, name) if name in _MARKS:
            return _inward(value, not flips, mark)
        case ast.BinOp(left, ast.MatMult() as op, right):
            left, right = (right, left) if flips else (left, right)
            return ast.BinOp(_inward(left, flips, mark), op, _inward(right, flips, mark))
        case ast.Call(ast.Attribute(_, "inv") as function, [matrix], []):
            return ast.Call(function, [_inward(matrix, flips, mark)], [])
        case ast.Call(ast.Attribute(_, "diag" | "diag_embed")):
            return node
    return ast.Attribute(node, mark) if flips and not _is_vector(node) else node


def _is_vector(node: ast.expr) -> bool:
    """Vectors have small letters, and are their own transposes."""
    match node:
        case ast.Name(name):
            return name.islower()
        case ast.Call(ast.Attribute(_, "solve"), [_, known]):
            return _is_vector(known)
        case ast.BinOp(left, ast.MatMult(), right):
            return _is_vector(left) or _is_vector(right)
        case ast.BinOp(left, _, right):
            return _is_vector(left) and _is_vector(right)
    return False
