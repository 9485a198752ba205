"""What is known to give nothing away. `--redact` keeps this, names from code, and nothing else."""

import functools
import re
from typing import Any

# Words of the trade. A label that has only these, such as `## forward ##`, says nothing private.
_WORDS = """
    accumulate activation active activity adam after agent all alloc allocate allocation allocations
    allocator allreduce alltoall amp and annotation annotations api arguments assignment async
    attention attn autocast autograd await back backend backward barrier base baseline batch batches
    before bench benchmark between block blocking bool broadcast buffer buffers build bw bwd bytes
    cache call callback capture cast check checkpoint ckpt client clip collate collect collective
    comm communication compile compiled compiler completion compute context conv copy core count
    counter cpu create critical cublas cuda cudnn cupti data dataloader dataset ddp deallocation
    decode decoder default delete detail device devices diff dispatch dist distributed dltoolkit
    done dram driver dropout dst dump dynamic eager eigen embedding emit encode encoder end engine
    enqueue enumerate epoch eval evaluate evaluation event events execute executor export false fast
    fetch finding findings fixed float flow for forward free from fsdp function functions fusion fwd
    gather gc generate generation get gloo gpu grad gradient gradients graph gz half handle head hip
    hlo host hsa idle in index infer inference init input inputs instant int io iter iteration
    iterator jax jit json kernel kernels kineto launch layer layers layout lazy lib linear load
    loader loading log logging logits long loop loss lower main manager marker matmul me measure mem
    memcpy memory memset metric metrics mid mlp model module modules move mtia name nccl net new
    next none norm null of old on op operator ops optimization optimize optimizer other out output
    outputs overhead pageable parallel param parse pass passes pb perfetto pftrace phase pin pinned
    pipeline pj pjrt pool post postprocess power pre predict prefetch prefill prepare preprocess
    private process processes profile profiler program pt py python pytorch queue range rank ranks
    rccl read record recording recv reduce region release replay request result results rocm rt run
    runs runtime sample save scalar scale scatter scheduler scope send setup shard sharding slice
    slow sm softmax span spans src start steady step steps stop stream streams submission sync
    synchronize synthetic task tasks temperature tensor tensorflow test tf thread threads time timed
    to tokenize torch total tpu trace traces track train trainer training transfer transform
    transformer true undefined unknown update user val valid validate validation wait warmup window
    with work worker write xla xplane xpu zero zst
"""
# What frameworks and profilers write, with at most a name from code in it.
_FORMS = re.compile(
    r"""(?x) Optimizer\.\w+\#[\w.]+ | enumerate\(DataLoader\)\#[\w.]+ | (nccl|gloo|rccl|xccl):\w+
    | \#\#\ Call\ CompiledFxGraph\ \w+\ \#\# | FSDP::\w+(\ (for\ )?\(?[\w.]+\)?)?
    | \[pl\]\[\w+\][\w.\[\]]+
    | \w+(::\w+)+(\ \(wait\ for\ completion\))? | PjitFunction\([\w<>.]+\) | p?jit[(_]\S+
    | np\.asarray\(jax\.Array\) | \$\S+\ [\w<>.]+ | \S+\.py:\d+ | 0x[0-9a-f]+ | [-+\d.e]+"""
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_DIRECTION = re.compile(r"\b[HDP]to[HDP]\b")
MAX_LETTERS = 4  # On their own, as in `H2D`.

# Arguments whose text a profiler takes from the program's code, types and shapes.
_OF_CODE = {
    *("Call stack", "Collective name", "Concrete Inputs", "Input type", "Output type", "dtype"),
    *("cuda_sync_kind", "data_type", "hlo_category", "hlo_module", "hlo_op", "kernel_backend"),
    *("kernel_details", "kernel_file", "kernel_kwargs", "long_name", "memcpy_details", "tf_op"),
    *("Memset_details", "module_name", "shape_with_layout", "deduplicated_name"),
}
# Arguments that profilers write, which are kept if they hold numbers and the words above.
_OF_PROFILERS = """
    Addr, Bytes, Device, Device Id, Device Type, Ev Idx, External id, Fwd thread id,
    Global rank start, Global rank stride, Group size, In msg nelems, In split size, Input Dims,
    Input Strides, Input dims, Op count, Out msg nelems, Out split size, Output dims,
    Process Group Description, Process Group Name, Process Group Ranks, Python id, Python module id,
    Python parent id, Python thread, Rank, Record function id, Seq, Sequence number,
    Total Allocated, Total Reserved, addr, agent, allocation_bytes, allocator_name, block,
    blocks per SM, bytes, bytes_accessed, bytes_allocated, bytes_available, bytes_reserved, cbid,
    context, copy kind, copy_bytes, corr_id, correlation, correlation_id, device, device_id,
    device_ordinal, direction, dst kind, dst_agent, est. achieved occupancy %, external id, flops,
    graph id, graph node id, grid, group_id, kind, memory bandwidth (GB/s), model_flops, name,
    num_stages, num_warps, peak_bytes_in_use, program_id, queue, queued, rank, registers per thread,
    requested_bytes, run_id, shape, shared memory, size, source, src kind, src_agent, step_name,
    step_num, stream, stream_ID, stream_id, theoretical_occupancy_pct, wait_on_cuda_event_id,
    wait_on_cuda_event_record_corr_id, wait_on_stream, warps per SM
"""
_KEYS = {key.strip() for key in _OF_PROFILERS.split(",")}
_VOCABULARY = set(_WORDS.split())

CODE_FILE = re.compile(r".+\.(py[cxi]?|ipynb|c|cc|cpp|cu|cuh|h|hpp|jl|f90|so)")
LIBRARY_FILE = re.compile(
    r"(torch|torchvision|torchaudio|triton|jax|jaxlib|flax|optax|numpy|scipy|transformers|"
    r"diffusers|accelerate|deepspeed|lightning|pytorch_lightning|vllm|multiprocessing)/[\w/]+\.py"
)


@functools.lru_cache(1 << 14)
def is_label(text: str) -> bool:
    """Whether a text that anyone could have chosen, such as an annotation's name, may be kept."""
    if _FORMS.fullmatch(text):
        return True
    words = _WORD.findall(_DIRECTION.sub("", text))
    unknown = [word for word in words if word.lower() not in _VOCABULARY]
    return len(unknown) <= MAX_LETTERS and all(len(w) == 1 and w.isascii() for w in unknown)


def is_argument(key: str, value: Any) -> bool:
    """Whether an event's argument may be kept."""
    return (key in _OF_CODE and not isinstance(value, dict)) or (key in _KEYS and _is_plain(value))


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return is_label(value) if isinstance(value, str) else not isinstance(value, dict)
