"""Edits that set up a DataLoader, and the uploads of its batches."""

import ast
import re
from collections.abc import Iterator, Sequence

from dltoolkit.diagnosis.edits.base import Candidate, DeclinedError, HazardError, one
from dltoolkit.diagnosis.edits.draft import Draft
from dltoolkit.diagnosis.edits.flow import (
    RANDOM,
    free_names,
    is_settled,
    mutated,
    reach,
    root,
    uses_generator,
)
from dltoolkit.diagnosis.edits.program import (
    File,
    Program,
    Site,
    is_simple,
    keyword,
    method,
    method_calls,
    within,
)

_LOADER = ["dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers"]
_LOADER += ["collate_fn", "pin_memory"]
_DEVICE = re.compile(r"(?i)dev(ice)?\b|cuda|rank\b|gpu")


def loader(site: Site, settings: Sequence[dict[str, object]]) -> Iterator[Candidate]:
    for values in settings:
        has_workers = "num_workers" in values or "persistent_workers" in values
        if "num_workers" in values and any(site.program.mentioning(r"\bIterableDataset\b")):
            raise HazardError("Each worker would go through all of an IterableDataset.")
        if "num_workers" in values:
            _require_no_progress(site.program)
        if "persistent_workers" in values:
            _require_no_update(site.program)
        if "batch_size" in values and _has_unseen_score(site):
            raise DeclinedError(
                "The score may depend on the size of the batches, and no variable keeps it for a "
                "comparison."
            )
        draft = Draft(site.file)
        _set_loader(draft, site, values)
        yield draft.candidate(
            f"Give the DataLoader {', '.join(f'{name}={value}' for name, value in values.items())}",
            reorders_random=has_workers and _samples_are_random(site.program),
            changes_validation="batch_size" in values,
        )


def _set_loader(draft: Draft, site: Site, values: dict[str, object]) -> None:
    calls = (c for c in site.nodes(ast.Call) if site.file.called(c).endswith(".DataLoader"))
    call = one(calls, "call of DataLoader")
    is_stock = site.file.called(call).startswith("torch.")
    draft.set_arguments(call, values, _LOADER if is_stock else _LOADER[:3])


def _datasets(program: Program) -> Iterator[tuple[File, ast.ClassDef, list[ast.FunctionDef]]]:
    """Each class that gives samples, with the methods that run for a sample."""
    for file in program.mentioning("__getitem__"):
        for owner in within(file.tree, ast.ClassDef):
            methods = [each for each in owner.body if isinstance(each, ast.FunctionDef)]
            running = [each for each in methods if each.name in ("__getitem__", "__getitems__")]
            for function in running:
                names = {each.attr for each in within(function, ast.Attribute)}
                running += [each for each in methods if each.name in names and each not in running]
            if running:
                yield file, owner, running


def _require_no_progress(program: Program) -> None:
    """A worker starts each epoch with a copy of the data set, and what it changes there is lost.

    Opening a file late, or filling a cache, does no harm.
    """
    for file, owner, running in _datasets(program):
        for node in within(list(reach(file, running)), ast.AST):
            if uses_generator(file, node):
                raise HazardError(
                    f"{owner.name} has a random generator of its own, whose numbers every worker "
                    "would repeat in every epoch. Seed it anew in a worker_init_fn."
                )
            if method(node) == "seek" and _outlasts_call(file, node):
                raise HazardError(
                    f"Workers would share the position in the file that {owner.name} keeps open, "
                    "and read wrong samples. Open it in each worker."
                )
            if target := _lost_change(program, file, node):
                raise HazardError(
                    f"{owner.name} changes `{target}` with each sample, and each worker would "
                    "change only a copy."
                )


def _lost_change(program: Program, file: File, node: ast.AST) -> str | None:
    """What this node counts up, or stores for code outside the data set to read."""
    if isinstance(node, ast.AugAssign) and _outlasts_call(file, node.target):
        return ast.unparse(node.target)
    if not isinstance(node, ast.Attribute) or not set(mutated(file.statement(node))) & {root(node)}:
        return None
    for other in program.mentioning(rf"\.{node.attr}\b") if _outlasts_call(file, node) else ():
        for read in within(other.tree, ast.Attribute):
            is_outside = ast.unparse(root(read)) != "self" and not other.full_name(read)
            if (
                read.attr == node.attr
                and is_outside
                and getattr(other.parents[read], "func", 0) != read
            ):
                return ast.unparse(node)
    return None


def _outlasts_call(file: File, target: ast.AST) -> bool:
    name = root(target)
    return isinstance(name, ast.Name) and (
        name.id == "self"
        or all(file.scope(each) is file.tree for each in file.bindings(name.id, name)[:1])
    )


def _require_no_update(program: Program) -> None:
    """Workers that stay do not see what the main process does to the data set between epochs."""
    for home, owner, running in _datasets(program):
        for name in (name for each in running for name in free_names(home, each)):
            is_filled = any(each.id == name.id for each in mutated(running))  # A cache.
            if home.bindings(name.id, name) and not (is_settled(home, name) or is_filled):
                raise HazardError(
                    f"The program changes `{name.id}`, which workers that stay would not see."
                )
        read = {each.attr for each in within(running, ast.Attribute)}
        for file in program.mentioning("|".join(read)):
            for node in within(file.tree, ast.Attribute):
                function = file.around(node, ast.FunctionDef)
                is_set_up = function and (function.name == "__init__" or function in running)
                is_foreign = ast.unparse(node.value) == "self" and not file.holds(owner, node)
                is_set = isinstance(node.ctx, ast.Store) and node.attr in read
                if is_set and not (is_set_up or is_foreign):
                    raise HazardError(
                        f"The program sets `{node.attr}` of {owner.name}, which workers that stay "
                        "would not see."
                    )


def _has_unseen_score(site: Site) -> bool:
    """Whether the loader is read in a function whose result is printed or dropped.

    A trial compares the variables of the functions that run the steps, and no others.
    """
    file = site.file
    targets = within([t for each in site.nodes(ast.Assign) for t in each.targets], ast.Name)
    for use in (use for target in targets for use in file.uses(target.id, target)):
        call = file.around(use, ast.Call)
        if not (reader := call and file.definition(call.func)):
            reader = file.around(use, ast.FunctionDef)
        if not reader or method_calls(list(reach(file, reader)), "backward", "step"):
            continue
        statements = map(file.statement, file.uses(reader.name, reader))
        if any(isinstance(s, ast.Expr) and method(s.value) != "append" for s in statements):
            return True
    return False


def _samples_are_random(program: Program) -> bool:
    """Each worker has random numbers of its own."""
    return any(program.mentioning(r"\bRandom[A-Z]|Jitter|Augment")) or any(
        RANDOM.search(ast.unparse(call.func))
        for file in program.mentioning("__getitem__|collate|transform")
        for function in within(file.tree, ast.FunctionDef)
        if function.name not in ("__init__", "main", "forward")
        for call in within(function, ast.Call)
    )


def upload(site: Site, loader: Sequence[str | int] | None) -> Iterator[Candidate]:
    """All the uploads of the line's block, since the wait would move on to the next one."""
    pinning = r"\.pin_memory\(|(empty|zeros)\w*\(.*pin_memory"
    if any(site.program.mentioning(pinning)):
        raise DeclinedError("A pinned buffer may be filled again while its copy is under way.")
    if not any(map(_is_upload, site.nodes(ast.Call))):
        raise DeclinedError("The line has no .to(device) or .cuda().")
    draft, block = Draft(site.file), site.file.block(site.statements[0])
    for call in within([each for each in block if is_simple(each)], ast.Call):
        if _is_upload(call) and not any(map(_is_upload, ast.walk(call.func))):
            draft.set_arguments(call, {"non_blocking": True})
    if not loader:
        yield draft.candidate("Upload with non_blocking=True")
        return
    made = Site(site.program, site.program.file(str(loader[0])), int(loader[1]))
    pinned = draft if made.file is site.file else Draft(made.file)
    _set_loader(pinned, made, {"pin_memory": True})
    yield draft.candidate("Pin the loader's batches, and upload with non_blocking=True", pinned)


def _is_upload(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or len(node.args) > 1:
        return False
    target = next(iter(node.args), None) or keyword(node, "device")
    is_device = target is not None and _DEVICE.search(text := ast.unparse(target))
    return method(node) == "cuda" or bool(method(node) == "to" and is_device and "cpu" not in text)
