"""Collectives and stragglers, on synthetic jobs whose times follow from their construction."""

import json
import runpy

import pytest
from support import MS, ROOT, US, analyze, event, kernel, launch, select, write_trace

import dltoolkit

Simulator = runpy.run_path(str(ROOT / "examples/simulator.py"))["Simulator"]

PARTS = (
    "SELECT list(rank ORDER BY rank) FROM collectives GROUP BY collective_id ORDER BY collective_id"
)


def nccl(start, end, name="allreduce", group=None, device=0, **args):
    if group:
        args |= {"Process Group Name": f"g{group}", "Group size": len(group)}
    if name:
        args["Collective name"] = name
    return start, end, device, args


def write_job(folder, ranks, world=None, ahead=(), name="ncclDevKernel_Generic"):
    """`ranks` lists each one's `nccl` calls in true time; `ahead` is its clock's error."""
    for rank, calls in enumerate(ranks):
        shift, events = dict(enumerate(ahead)).get(rank, 0), []
        for number, (start, end, device, args) in enumerate(calls, 1):
            events.append(launch(shift + start - 10, number))
            events.append(kernel(name, shift + start, end - start, number, device=device, **args))
        info = {"rank": rank, "world_size": world or len(ranks)}
        write_trace(folder / f"{rank}.json", events, distributedInfo=info)
    return folder


def test_clocks_are_aligned_on_the_ends_of_collectives(tmp_path):
    ends = ((180, 180), (580, 582), (980, 978))
    ranks = [[nccl(a - 80, a) for a, _ in ends], [nccl(a - 50, b) for a, b in ends]]
    with dltoolkit.open(write_job(tmp_path, ranks, ahead=(0, 40_000))) as job:
        offsets = job.query("clock_offsets").select("offset_ns", "spread_ns")
        assert offsets.rows() == [(0, 0), (40 * MS, 2 * US)]
        arrivals = job.query("rank_arrivals").select("last_arrivals", "late_by_ns", "wait_ns")
        assert arrivals.rows() == [(0, None, 90 * US), (3, 30 * US, 0)]
        assert any("40 ms ahead, give or take 2 µs" in text for text in job.analyze().warnings)


def test_groups_are_kept_apart_and_clocks_are_chained_through_them(tmp_path):
    """Rank 3 shares no group with rank 0. The rows run at the same time, then the columns."""
    rows, columns = ([0, 1], [0, 1], [2, 3], [2, 3]), ([0, 2], [1, 3], [0, 2], [1, 3])
    ranks = [
        [nccl(100 + 10 * r, 200 + r // 2, group=rows[r]), nccl(300 + r, 400, group=columns[r])]
        for r in range(4)
    ]
    ahead = (0, 5000, -70, 9000)
    write_job(tmp_path, ranks, ahead=ahead)
    assert select(tmp_path, "SELECT offset_ns // 1000 FROM clock_offsets") == [(a,) for a in ahead]
    assert select(tmp_path, PARTS) == [([0, 1],), ([2, 3],), ([0, 2],), ([1, 3],)]
    waits = select(tmp_path, "SELECT wait_ns // 1000 FROM collectives")
    assert [wait for (wait,) in waits] == [10, 0, 10, 0, 2, 0, 2, 0]


@pytest.mark.parametrize("names", [("send", "recv"), (None, None)])
def test_point_to_point_calls_are_not_matched(tmp_path, names):
    ranks = [[nccl(100, 200, name)] for name in names]
    write_job(tmp_path, ranks, name="ncclDevKernel_SendRecv")
    found = select(tmp_path, "SELECT name, parts, wait_ns, transfer_ns FROM collectives")
    assert found == [("send_recv", 1, None, None)] * 2


def test_a_lost_record_does_not_shift_the_pairs(tmp_path):
    calls = [nccl(start, start + 100) for start in (100, 300, 500, 700)]
    write_job(tmp_path, [calls, calls[:1] + calls[2:]])
    spreads = (
        "SELECT max(start_ns) - min(start_ns), count(*) FROM collectives GROUP BY collective_id"
    )
    found = select(tmp_path, spreads)
    assert (0, 2) in found
    assert {spread for spread, _ in found} == {0}


@pytest.mark.parametrize("groups", [1, 3])
def test_order_matches_collectives_that_end_apart(tmp_path, groups):
    """In two of 12 all-to-alls, rank 0 waits 8 ms and ends 2 ms before rank 1 has even begun."""
    ranks = [[], []]
    for number in range(12):
        at, late = 20_000 * (number + 1), number in (3, 8)
        ranks[0].append(nccl(at, at + (8000 if late else 300), "all_to_all"))
        ranks[1].append(
            nccl(at + (8010 if late else 100), at + (10_000 if late else 300), "all_to_all")
        )
    for path in write_job(tmp_path, ranks).iterdir():
        trace = json.loads(path.read_text())
        trace["distributedInfo"]["pg_count"] = groups
        path.write_text(json.dumps(trace))
    found = "SELECT min(parts), sum(wait_ns) // 1000 FROM collectives"
    assert select(tmp_path, found) == [(2, 10 * 100 + 2 * 8000)]


REPORTED = ROOT / "tests/ingest/reported"


def test_a_serving_engines_own_all_reduce_is_communication():
    with dltoolkit.open(REPORTED / "custom_all_reduce_kernel.json") as run:
        totals = run.sql("SELECT comm_ns, compute_ns FROM device_summary").rows()
        assert totals == [(3 * 5500 * US, 3 * 4 * MS)]
        assert run.sql("SELECT DISTINCT name FROM collectives").rows() == [("all_reduce",)]
        [fix] = [f.fix for f in run.analyze().findings if f.rule == "exposed-communication"]
    assert "DDP" not in fix
    assert "gradients" not in fix


def test_kernels_that_only_move_data_are_communication_whoever_wrote_them(tmp_path):
    kinds = {
        "void sglang::cross_device_reduce_2stage<__half, 8>(RankData*)": "all_reduce",
        "void tensorrt_llm::kernels::oneShotAllReduceKernel<half, 4>(Params)": "all_reduce",
        "void deep_ep::internode_ll::dispatch<true, 7168>(void*)": "all_to_all",
        "void deep_ep::intranode::combine<__nv_bfloat16, 8, 768>(int*)": "all_to_all",
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)": "all_gather",
        "nvshmemi_barrier_on_stream_kernel(int)": "barrier",
        "void at::native::reduce_kernel<512, 1>(ReduceOp<float>)": None,
        "void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)": None,
        "void softmax_warp_forward<float, WarpAllReduce<Max>>(float*)": None,
        "fused_all_gather_matmul_kernel": None,
        "triton_poi_fused_all_reduce_add_0": None,
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)": None,
    }
    events = [kernel(name, 10 * n, 5, n + 1) for n, name in enumerate(kinds)]
    found = """SELECT name, collective FROM kernels LEFT JOIN communication USING (event_id)
        WHERE communication = (collective IS NOT NULL)"""
    assert dict(select(write_trace(tmp_path / "t.json", events), found)) == kinds


@pytest.mark.parametrize("named", [False, True])
def test_merged_ranks_are_told_apart_by_their_processes(tmp_path, named):
    trace = json.loads((REPORTED / "ranks_merged_by_pid_label.json").read_text())
    for pid in {record["pid"] for record in trace["traceEvents"] if named}:
        name = {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "python3"}}
        trace["traceEvents"].append(name)
    (tmp_path / "t.json").write_text(json.dumps(trace))
    report = analyze(tmp_path / "t.json")
    late = report.findings[0]
    assert (report.ranks, late.rule, late.rank) == (2, "straggler", 1)
    assert late.saving_ns == pytest.approx(4 * MS, rel=0.02)


@pytest.mark.parametrize(
    ("labels", "ranks"),
    [
        (["rank 4", "Rank_6"], [4, 6]),
        (["[TP00-DP00] 1", "[TP01-DP00] 1", "[TP00-DP01] 1", "[TP01-DP01] 1"], [0, 1, 2, 3]),
        (["sftp1 a", "sftp2 b"], [None, None]),
    ],
)
def test_the_ranks_that_process_labels_give(tmp_path, labels, ranks):
    events = [event("cpu_op", "aten::mm", 10 * n, 5, pid=pid) for n, pid in enumerate(labels)]
    found = select(
        write_trace(tmp_path / "t.json", events), "SELECT rank FROM ops ORDER BY start_ns"
    )
    assert [rank for (rank,) in found] == ranks


@pytest.mark.parametrize(
    ("name", "calls", "said", "unsaid"),
    [
        ("nccl:all_to_all", 120, "all-to-all", "DDP"),
        ("nccl:all_reduce", 120, "DDP's buckets", "all-to-all"),
        ("nccl:all_reduce", 2, "bf16_compress_hook", "fp16"),
        ("gloo:all_reduce", 2, "fp16_compress_hook", "bf16"),
    ],
)
def test_advice_fits_what_is_exchanged(tmp_path, name, calls, said, unsaid):
    sim = Simulator(gpu=name.startswith("nccl"))
    for _ in range(3):
        with sim.step():
            with sim.backward("MmBackward0", 1):
                compute(sim)
                for _ in range(calls * name.startswith("nccl")):
                    with sim.op("record_param_comms"):
                        sim.work(1)
                        with sim.annotation(name):
                            sim.launch("ncclDevKernel_Generic", 12_000 / calls)
            if name.startswith("nccl"):
                sim.synchronize()
            else:
                with sim.thread(7), sim.annotation(name):
                    sim.work(12_000)
    findings = analyze(sim.write(tmp_path / "t.json")).findings
    [fix] = [finding.fix for finding in findings if finding.rule == "exposed-communication"]
    assert said in fix
    assert unsaid not in fix


def test_the_root_of_a_broadcast_waits_for_nobody_who_comes_after_it_left(tmp_path):
    spans = ((100, 110), (105, 9020), (9000, 9020))
    write_job(tmp_path, [[nccl(*span, "broadcast")] for span in spans])
    found = select(tmp_path, "SELECT wait_ns // 1000, last FROM collectives")
    assert found == [(5, False), (8895, False), (0, True)]


def test_devices_of_one_process_are_matched(tmp_path):
    write_job(tmp_path, [[nccl(100, 200, device=0), nccl(170, 200, device=1)]])
    found = select(tmp_path, "SELECT device, parts, wait_ns, transfer_ns FROM collectives")
    assert found == [(0, 2, 70 * US, 30 * US), (1, 2, 0, 30 * US)]


def test_runs_of_a_store_are_never_matched(tmp_path):
    for name, late in (("a", 130), ("b", 160)):
        job = write_job(tmp_path / name, [[nccl(100, 200)], [nccl(late, 200)]])
        dltoolkit.ingest_into(job, tmp_path / "store")
    found = """SELECT count(DISTINCT run_id), count(*), max(wait_ns) FROM collectives
        GROUP BY collective_id"""
    assert sorted(select(tmp_path / "store", found)) == [(1, 2, 30 * US), (1, 2, 60 * US)]


@pytest.mark.parametrize(
    ("name", "sizes", "bus"),
    [("allreduce", (10**6, 10**6), 1.5), ("_allgather_base", (250_000, 10**6), 0.75)],
)
def test_bandwidth_leaves_out_the_waiting(tmp_path, name, sizes, bus):
    """2 MB in 100 µs, among four ranks."""
    args = {"In msg nelems": sizes[0], "Out msg nelems": sizes[1], "dtype": "BFloat16"}
    write_job(tmp_path, [[nccl(100 + 300 * r, 1100, name, [0, 1, 2, 3], **args)] for r in range(4)])
    columns = "up_to_bytes, complete, algorithm_gb_s, bus_gb_s"
    assert select(tmp_path, f"SELECT {columns} FROM comm_bandwidth") == [
        (2**21, True, 20, 20 * bus)
    ]


def test_bandwidth_is_marked_when_ranks_are_missing(tmp_path):
    write_job(tmp_path, [[nccl(100, 200)]] * 2, world=8)
    assert select(tmp_path, "SELECT complete, group_size FROM comm_bandwidth") == [(False, None)]


def test_unnamed_gloo_groups_are_not_taken_for_a_clock_error(tmp_path):
    for rank in range(4):
        starts = [step * 100_000 + 30_000 * (rank // 2) for step in range(3)]
        events = [event("user_annotation", "gloo:all_reduce", at, 500, tid=2) for at in starts]
        events.append(event("cpu_op", "aten::mm", 0, 300_000))
        info = {"rank": rank, "world_size": 4, "pg_count": 2}
        write_trace(tmp_path / f"{rank}.json", events, distributedInfo=info)
    assert select(tmp_path, "SELECT max(abs(offset_ns)) FROM clock_offsets") == [(0,)]
    assert all(ranks in ([0, 1], [2, 3]) or len(ranks) == 1 for (ranks,) in select(tmp_path, PARTS))


def play(folder, work, ranks=4, gpu=True):
    """Four steps of `work(sim, rank, step)` and an all-reduce of 100 µs once all have arrived."""
    folder.mkdir(exist_ok=True)
    sims = [Simulator(rank, ranks, gpu) for rank in range(ranks)]
    for step in range(4):
        marks = [sim.step() for sim in sims]
        for rank, sim in enumerate(sims):
            marks[rank].__enter__()
            work(sim, rank, step)
        end = max(max(sim.now + 5, sim.free[7]) for sim in sims) + 100
        for sim, mark in zip(sims, marks, strict=True):
            if gpu:
                with sim.op("record_param_comms"):
                    sim.launch("ncclDevKernel_AllReduce", end - max(sim.now + 5, sim.free[7]))
                sim.synchronize()
            else:
                with sim.thread(7), sim.annotation("gloo:all_reduce"):
                    sim.now = end
            mark.__exit__(None, None, None)
    # Merged into one file, which is quicker to read than several.
    for rank, sim in enumerate(sims):
        for record in sim.events:
            record["pid"] += 1000 * rank
            record["args"]["rank"] = rank
            if "correlation" in record["args"]:
                record["args"]["correlation"] += 1000 * rank
    write_trace(folder / "job.json", [record for sim in sims for record in sim.events])
    return analyze(folder)


def compute(sim, us=5000, calls=2, rows=64):
    with sim.frame("model.py(5): forward"):
        for _ in range(calls):
            with sim.span("cpu_op", "aten::mm", {"Input Dims": [[rows, 64], [64, 64]]}):
                sim.launch("gemm", us) if "deviceProperties" in sim.header else sim.work(us)


def pausing(category, name):
    def work(sim, late):
        if late:
            with sim.frame("data.py(9): prepare"), sim.span(category, name):
                sim.work(10_000)
        compute(sim)

    return work


CAUSES = {
    "waiting for its batch": (pausing("user_annotation", "enumerate(DataLoader)#X"), "prepare"),
    "collecting garbage": (pausing("python_function", "Python GC"), "prepare"),
    "on more work, above all in aten::mm": (
        lambda sim, late: compute(sim, calls=2 + 2 * late),
        "forward",
    ),
    "on more work": (lambda sim, late: compute(sim, 5000 << late, rows=64 << late), "forward"),
    "same work at a slower pace": (lambda sim, late: compute(sim, 5000 << late), "forward"),
}


@pytest.mark.parametrize(
    ("words", "gpu"),
    [
        *((words, True) for words in CAUSES),
        ("on more work", False),
        ("same work at a slower pace", False),
    ],
)
def test_a_straggler_is_one_finding_with_its_cause(tmp_path, words, gpu):
    work, function = CAUSES[words]
    report = play(tmp_path, lambda sim, rank, _: work(sim, rank == 2), ranks=3, gpu=gpu)
    (finding,) = report.findings
    assert (finding.rule, finding.rank, finding.source.function) == ("straggler", 2, function)
    assert words in finding.detail
    assert "4 of 4 steps" in finding.detail
    assert finding.saving_ns == pytest.approx(10 * MS, rel=0.02)
    assert "for rank 2" in report.verdict


def test_ranks_that_take_turns_blame_no_rank(tmp_path):
    work, _ = CAUSES["collecting garbage"]
    (finding,) = play(tmp_path, lambda sim, rank, step: work(sim, rank == step)).findings
    assert (finding.rule, finding.rank) == ("straggler", None)
    assert "same step" in finding.fix
    assert finding.saving_ns == pytest.approx(10 * MS, rel=0.02)
    slowest = select(
        tmp_path, "SELECT rank, step, busy_ns // 1000000 FROM rank_steps WHERE slowest"
    )
    assert slowest == [(rank, rank, 20) for rank in range(4)]


def test_two_slow_ranks_are_both_named(tmp_path):
    (finding,) = play(tmp_path, lambda sim, rank, _: compute(sim, 5000 << (rank > 1))).findings
    assert finding.title.endswith("ranks 2-3")
    assert finding.saving_ns == pytest.approx(10 * MS, rel=0.02)


def test_the_rank_that_is_always_late_is_named_before_one_that_is_twice_later(tmp_path):
    extra_us = {1: (10_000, 10_000, 7000, 7000), 2: (10_200, 10_200, 0, 0)}

    def work(sim, rank, step):
        compute(sim, 5000 + extra_us.get(rank, [0] * 4)[step])

    assert [(f.rule, f.rank) for f in play(tmp_path, work).findings] == [("straggler", 1)]


def test_a_cause_that_all_ranks_share_stays_with_its_own_rule(tmp_path):
    def work(sim, rank, _):
        with sim.annotation("enumerate(DataLoader)#X"):
            sim.work(30_000 if rank == 1 else 20_000)
        compute(sim)

    (finding,) = play(tmp_path, work, ranks=3).findings
    assert (finding.rule, finding.rank) == ("input-stall", 1)
    assert finding.saving_ns == pytest.approx(30 * MS, rel=0.02)


def test_processes_that_take_turns_on_a_core_are_no_stragglers(tmp_path):
    def work(sim, rank, step):
        compute(sim, 5000 << (rank == step))

    assert play(tmp_path, work, gpu=False).findings == []


def test_a_pause_is_found_among_processes_that_take_turns_on_a_core(tmp_path):
    def work(sim, rank, step):
        CAUSES["waiting for its batch"][0](sim, rank == 2)
        compute(sim, 11_000 if rank == step % 2 and step < 3 else 5000)

    (finding,) = play(tmp_path, work, ranks=3, gpu=False).findings
    assert (finding.rule, finding.rank, finding.source.function) == ("straggler", 2, "prepare")
    assert "1 of 4 steps" in finding.detail


def test_the_first_collective_of_dlrm_waits_for_rank_7(corpus):
    with dltoolkit.open(corpus / "traces/dlrm_8rank") as job:
        assert job.sql(PARTS).rows() == [(list(range(8)),)] * 8
        first = job.sql("FROM collectives WHERE collective_id = 1 ORDER BY rank")
        report = job.analyze()
    assert "rank 7, which starts 7.5 ms after the first" in report.verdict
    assert [(f.rule, f.saving_ns) for f in report.findings if f.rank == 7] == [("straggler", None)]
    assert first["last"].to_list() == [False] * 7 + [True]
    assert first["wait_ns"][1] == pytest.approx(7.6 * MS, rel=0.01)


def test_a_sampled_job_is_partial_and_only_true_parts_are_matched(corpus):
    """Its two ranks kept different calls. The true parts end within half a millisecond."""
    with dltoolkit.open(corpus / "traces/partial_2of128") as job:
        assert any("partial" in text and "of 128" in text for text in job.analyze().warnings)
        ends = job.sql(
            "SELECT max(start_ns + dur_ns) - min(start_ns + dur_ns) AS apart_ns FROM collectives "
            "WHERE parts > 1 GROUP BY collective_id"
        )
    assert 0 < ends["apart_ns"].max() < MS / 2


def test_ranks_merged_in_one_file_are_matched(corpus):
    path = corpus / "traces/amd/merged_4rank_ddp.json.gz"
    assert select(path, PARTS) == [([0, 1, 2, 3],)] * (84 // 4)
