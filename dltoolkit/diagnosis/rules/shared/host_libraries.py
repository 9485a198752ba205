"""The usual fix for a slow call of NumPy, SciPy, pandas, xarray and their like."""

import re
from collections import Counter

from dltoolkit.diagnosis.account import Lines, brief
from dltoolkit.store.account import Place

CONVERSION = re.compile(r"\b(torch\.(tensor|as_tensor|\w*Tensor)|jnp\.(as)?array)\(")
FRAMEWORKS = ("torch", "jax")
SKIN = (
    "If the atoms move little in a step, build the list with a larger cutoff (a skin), and again "
    "only when an atom has moved by half of that skin. If the structures stay the same, build each "
    "list once, before training."
)
_BY_TREE = (
    f"{SKIN} In a rectangular box that is over twice the cutoff, "
    "scipy.spatial.cKDTree(positions % box, boxsize=box).query_pairs(cutoff) is far faster too."
)
PICK = "jax.__getitem__"
JOIN = re.compile(r"\b(cat|concat|concatenate|[hv]?stack|j?np\.append)\(")
JOIN_ONCE = (
    "This copies all that was gathered so far. Append the pieces to a list, and join them once, "
    "after the loop."
)
_GROWS = re.compile(rf"([\w.]+) ?= ?(?:\w+\.)?{JOIN.pattern}[\[(]?\1\b")
PICK_ON_HOST = (
    "Keep the data in NumPy arrays (np.asarray, before the loop), and index those. Or pass the "
    "indices to the jitted step, and pick the batch there."
)
# By the sampled function, with its package.
_FIXES = {
    r"numpy\.einsum": "Pass optimize=True, so that NumPy multiplies the operands two at a time.",
    r"scipy\.spsolve": "If the matrix stays the same, factorize it once, before the loop, with "
    "scipy.sparse.linalg.splu, and call the result's solve here.",
    r"(numpy|scipy)\.(solve|inv)": "If the matrix stays the same, factorize it once, before the "
    "loop, with scipy.linalg.lu_factor or cho_factor, and call lu_solve or cho_solve here.",
    r"scipy\.griddata": "If the points stay the same, find their triangles and weights once, "
    "before the loop. Each step is then one weighted sum.",
    r"numpy\.(append|[hv]stack)|pandas\.concat": "If the result grows in each step, gather its "
    "pieces in a list and join them once, after the loop.",
    r"numpy\.apply_along_axis|pandas\.(apply|iterrows|itertuples)": "This is a "
    "Python loop over the elements. Compute on whole arrays or columns instead.",
    r"pandas\.__getitem__": "Indexing a DataFrame is slow. Take its columns as NumPy arrays once, "
    "with .to_numpy(), and index those.",
    r"pandas\.(new_method|isin|query)": "This goes through the whole table. If it picks rows, "
    "group them once, before the loop, with dict(list(table.groupby(column))), and look them up.",
    re.escape(PICK): PICK_ON_HOST,
    r"xarray\.interp(_like)?": "Interpolate only to the points that you keep. If those stay the "
    "same, do it once, before training.",
    r"xarray\.(__getitem__|__getattr__|i?sel|values)": "Indexing by labels is slow. Load the "
    "variables as NumPy arrays once, with .values, and index those.",
    r"(ase|matscipy)\.(primitive_)?neighbou?r_list": _BY_TREE,
    r"copy\.deepcopy": "A deep copy goes through every element of every list and dictionary. Copy "
    "only what will change, and leave out long histories. Of a model, copy the state_dict().",
    r"h5py\.__getitem__": "Read the data into memory once, before training. If it is too large, "
    "keep the file open and store each sample in a chunk of its own, since a compressed chunk is "
    "read whole.",
}
# A function in C has no frame to sample, so these go by the line's text.
_WRITTEN = {
    r"\.(query_pairs|query_ball_(point|tree)|radius_neighbors(_graph)?)\(": SKIN,
    r"\b(os\.(system|popen)|subprocess\.\w+)\(": "This starts another program, and waits for it. "
    "Run it only every few hundred steps, or start it once and give it many inputs.",
    r"\b(solve|inv)\([\w.]+\.to(array|dense)\(\)": "Keep the matrix sparse, and call "
    "scipy.sparse.linalg.spsolve. For several right-hand sides, factorize it once with splu.",
    r"(?<![\w.])(max|min|sum)\((abs|np\.\w+)\((?!.*\bfor\b)": "Python's own max, min and sum take "
    "an array's elements one by one. Call the array's method instead, as in abs(x).max().",
    r"\b(np|numpy)\.random\.choice\(.*replace ?= ?False": "This shuffles all the items to draw a "
    "few. The choice of a generator from np.random.default_rng() does not, so use that.",
    r"\b(permutation|randperm)\([^()]*\)\[:": "This shuffles all the items to draw a few. Shuffle "
    "once an epoch, and take one slice after the other.",
}
_METRIC = (
    "A metric goes through all that it was given since its last reset(), so reset it after each "
    "use. For AUROC and other curves, pass thresholds=100, which keeps counts and is approximate."
)
_LIMITED_MEMORY = (
    "BFGS multiplies square matrices with a row for each unknown, in every iteration. Pass "
    'method="L-BFGS-B", which has none. It takes another path, so compare the minima once.'
)
_CHUNKS = (
    "A compressed chunk is unpacked whole for each read at {}. Store the data here without "
    "compression, or with each sample in a chunk of its own. Or read it into memory once."
)
_OF_ARRAY = re.compile(CONVERSION.pattern + r"np\.")
_WRITING = re.compile(r"create_|__setitem__|resize|flush|write")
_TRANSFORMS = ("torchvision.__call__", "torch._wrapped_call_impl")
_AUGMENTING = (
    "These transforms are slow at {}. Crop or shrink each image first, so that the others work on "
    "fewer pixels. Apply those that are not random once, before training."
)
IMAGES = (
    "Decode and resize the images once, before training, and keep them as arrays. Apply random "
    "changes to those small images."
)


def advice(lines: Lines, slowest: Place) -> tuple[Place, str] | None:
    """The line to change and the usual fix, by what a slow line mostly calls."""
    callee = main_callee(lines, slowest[:2])
    package, code = callee.partition(".")[0], lines.code(slowest)
    if package == "PIL":
        return slowest, IMAGES
    if package == "h5py" and not _WRITING.search(callee):  # Opening a file is part of reading it.
        if chunks := lines.set_at("chunks"):
            return chunks, _CHUNKS.format(brief(slowest))
        callee = "h5py.__getitem__"
    if callee in _TRANSFORMS and (pipeline := lines.set_at("augmenting")):
        return pipeline, _AUGMENTING.format(brief(slowest))
    if converter(callee, code) and not _OF_ARRAY.search(code):
        maker = "jnp.asarray" if lines.run.is_xla else "torch.from_numpy"
        return slowest, f"From a list, this copies element by element. Use {maker}(np.stack(...))."
    fix = fix_for(callee, code)
    return (slowest, fix) if fix else None


def for_method(lines: Lines, line: tuple[str, int]) -> str | None:
    """The fix if that line's time goes to the dense matrix of SciPy's default optimizer."""
    is_dense = lines.is_mostly(line, lambda sample: sample.inside == "scipy._minimize_bfgs")
    return _LIMITED_MEMORY if is_dense else None


def main_callee(lines: Lines, line: tuple[str, int]) -> str:
    called: Counter[str] = Counter()
    for sample in lines.samples_at(line):
        called[sample.callee] += sample.ns
    return next((name for name, _ in (+called).most_common(1)), "")


def converter(callee: str, code: str) -> str | None:
    """The function with which the line makes a tensor, unless its time goes to another library."""
    made = CONVERSION.search(code)
    return made[1] if made and callee.partition(".")[0] in ("", *FRAMEWORKS) else None


def fix_for(callee: str, code: str) -> str | None:
    if written := [fix for pattern, fix in _WRITTEN.items() if re.search(pattern, code)]:
        return written[0]
    if callee.startswith("torchmetrics.") and ".compute(" in code:
        return _METRIC
    return next((fix for name, fix in _FIXES.items() if re.fullmatch(name, callee)), None)


def grows(code: str) -> bool:
    """Whether the line joins a variable with more, and gives it the result."""
    return bool(_GROWS.search(code))
