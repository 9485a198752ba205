"""Python frames as XLA's tracer records them: `$file.py:5 function`, with the `def` line.

A frame has only its file's base name, so a file counts as the user's when no common library has
one of that name, and it is seen called with no library's frame around it. A user's `utils.py` is
missed that way, and its time goes to its caller.
"""

from dltoolkit.db.database import literal
from dltoolkit.ingest.dialects.user_code import is_user_file

FRAME = r"'^\$(.+):(\d{1,9}) (.*)$'"
# Shorter frames hold too little time to matter, and a frame's callers are at least as long.
SHORTEST_NS = 10_000

# The files through which a program enters each library; what they call needs no listing.
_JAX = """
    abstract_arrays ad ad_checkpoint ad_util ann api api_util array array_api_metadata
    array_constructors array_creation array_methods basearray batching bernoulli beta betabinom
    bfgs binom callback cauchy checkify chi2 common compilation_cache compiler conditionals config
    convolution core custom_batching custom_derivatives custom_partitioning debugging deprecations
    dirichlet dispatch distributed dlpack dtypes effects einsum error errors expon ffi fft
    flatten_util functions gamma gennorm geom hijax index_tricks indexing initializers integrate
    jet kde laplace lax lax_numpy layout lazy_loader linalg line_search linear_util literals
    logistic loops mesh mesh_utils minimize mlir monitoring multihost_utils multinomial
    multivariate_normal named_sharding nbinom ndimage norm ode optimizers other pallas_call parallel
    pareto partial_eval partition_spec pjit pmap poisson polynomial prng profiler pxla reductions
    ref remat scalar_types scale scatter setops shard_map sharding sharding_impls slicing solves
    sorting source_info_util special stages stax tensor_contractions traceback_util transform tree
    tree_util truncnorm ufunc_api ufuncs uniform util utils vectorize window_functions
    windowed_reductions xla_bridge xla_client xla_metadata
"""
_NUMERICAL = """
    arraypad arrayprint arraysetops dataarray einsumfunc extras format frame fromnumeric
    function_base generic getlimits multiarray npyio numeric numerictypes overrides pyplot records
    series shape_base stride_tricks twodim_base type_check
"""
_LEARNING = """
    attention base checkpoint_manager checkpoints combine compilation data_loader dataloader
    dataset_ops frozen_dict graph graphlib iterator_ops jax_utils linear module normalization
    optimizer pytreelib rnglib scope serialization statelib struct tensor train_state trainer
    transforms traverse_util update variablelib
"""
_OTHERS = """
    app client codec connection console context coroutines decoder encoder events handlers
    interactiveshell iostream managers pool popen_fork process queues reduction session std
    synchronize thread wandb_run writer
"""
_FILES = [f"{name}.py" for name in (_JAX + _NUMERICAL + _LEARNING + _OTHERS).split()]

USER_FILES = rf"""
WITH frames AS MATERIALIZED (
    SELECT pid, tid, name, start_ns, dur_ns FROM raw_slices
    WHERE dur_ns >= {SHORTEST_NS} AND name ^@ '$'
), files AS (
    -- Many libraries keep their code in files that start with an underscore.
    SELECT *, file IN (SELECT unnest({literal(_FILES)})) OR NOT ({is_user_file("file")})
        OR file ^@ '_' AND file <> '__main__.py' AS library
    FROM (SELECT name, regexp_extract(name, {FRAME}, 1) AS file FROM frames GROUP BY name)
    WHERE file <> ''
)
SELECT DISTINCT file FROM frames JOIN files USING (name)
QUALIFY NOT library AND coalesce(start_ns >= max(if(library, start_ns + dur_ns, NULL)) OVER (
    PARTITION BY pid, tid ORDER BY start_ns, dur_ns DESC ROWS UNBOUNDED PRECEDING), true)"""


def frames_of(**functions: str) -> str:
    """A pattern for the frames of these functions, given as alternatives for each file's stem."""
    return "|".join(rf"\${stem}\.py:\d+ ({names})" for stem, names in functions.items())
