"""What the names of kernels say, whichever profiler recorded them. Each constant is SQL."""

# Kernels that only move data between ranks, or wait for it. Those that also multiply are compute.
COMMUNICATION = r"""(regexp_matches(name, '(?i)nccl|rccl')
    OR regexp_matches(regexp_replace(replace(name, '(anonymous namespace)', ''), '[<(].*', ''),
        '(?i)all_?(reduce|gather)|reduce_?scatter|all_?(to|2)_?all|cross_device_reduce'
        || '|(nv|roc)_?shmem|msccl|oneccl|quick_?reduce|multimem|lamport|deep_?ep|pplx|mori::'
        || '|(internode|intranode)(_ll)?::|moe_?a2a')
    AND NOT regexp_matches(regexp_replace(name, '[<(].*', ''),
        '(?i)gemm|matmul|_mm_|^triton_(poi|red|per|tem)_|get_dispatch_layout|block_?all'))"""

# The `clue` of a kernel or a runtime call, for traces that have no operators.
CLUE = r"""CASE WHEN kind = 'runtime' AND name LIKE '%GraphLaunch%' THEN 'graph'
    WHEN kind <> 'kernel' THEN NULL
    WHEN regexp_matches(name, '(?i)(layer|rms|batch|group)_?norm|bn_fw|fmha|flash|attention')
        THEN 'block'
    WHEN regexp_matches(name, '(?i)gem[mv]|conv(olve|olution|\d|_|fwd)|nvjet|^Cijk_|xmma|cudnn')
        THEN 'weights' END"""
