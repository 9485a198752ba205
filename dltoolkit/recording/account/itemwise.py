"""Tell from the source that a loop takes single items, where no step has counted its turns."""

import ast
import re
from collections.abc import Iterable, Iterator

from dltoolkit.recording import sources
from dltoolkit.recording.account import spelling
from dltoolkit.recording.account.values import assigned_to
from dltoolkit.store.account import Switch

_Loop = ast.For | ast.ListComp | ast.GeneratorExp

_ARRAY = re.compile(r"(torch|j?np|rng|jax\.random)\.(?!utils|nn|arange|linspace|logspace|split)")
_BATCH_OF_ONE = re.compile(r"unsqueeze\(0\)|\[None\]|\[(\w+):\1 \+ 1\]")
_READ = re.compile(r"\.item\(\)|\bfloat\(")
_BATCHES = re.compile(r"(?i)load|batch|split|chunk|_dl\b|\bdl\b|iter|range\(.*,.*,")


def of_lines(places: Iterable[sources.Place], in_steps: set[sources.Place]) -> Iterator[Switch]:
    """One for each of these lines that such a loop holds, with the loop's header."""
    for file, line in sorted(places):
        function = spelling.function_at(file, line)
        loops = [
            node
            for node in spelling.nodes(file)
            if isinstance(node, _Loop)
            and node.lineno <= line <= (node.end_lineno or 0)
            and spelling.function_at(file, node.lineno) == function
            and in_steps.isdisjoint((file, n) for n in range(node.lineno, node.end_lineno or 0))
        ]
        # A comprehension inside may only go through the members of an ensemble.
        inner = [loop for loop in loops if isinstance(loop, ast.For)][-1:] + loops[-1:]
        if loops and (_takes_items(loops) or any(_takes_rows(file, loop) for loop in inner)):
            yield Switch(f"items {file}:{line}", (file, loops[0].lineno, function), "")


def _takes_rows(file: str, loop: _Loop) -> bool:
    """It goes through a variable that the file makes as one array."""
    head = loop if isinstance(loop, ast.For) else loop.generators[-1]
    match head.iter:
        case ast.Call(func=ast.Name(id="zip" | "enumerate"), args=[whole, *_]):
            name = spelling.word(whole)
        case whole:
            name = spelling.word(whole)
    made = [ast.unparse(value) for value in assigned_to(name, spelling.nodes(file))]
    return bool(made) and all(_ARRAY.match(text) and not _BATCHES.search(text) for text in made)


def _takes_items(loops: list[_Loop]) -> bool:
    """The outermost comes first."""
    heads = [each for n in loops for each in ([n] if isinstance(n, ast.For) else n.generators)]
    if _BATCHES.search(ast.unparse(heads[-1].iter)):
        return False
    text = ast.unparse(loops[-1])
    counters = [h.target.id for h in heads if isinstance(h.target, ast.Name)]
    indexed = [name for name in counters if re.search(rf"\[([^]]*, )?{name}(, [^]]*)?\]", text)]
    reads_each = not isinstance(loops[-1], ast.For) and counters and _READ.search(text)
    return bool(len(indexed) > 1 or reads_each or _BATCH_OF_ONE.search(text))
