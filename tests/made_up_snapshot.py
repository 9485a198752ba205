"""Made-up memory snapshots, laid out as PyTorch writes them. Each block has its own segment."""

import pickle

MB = 1_000_000
TORCH = "/env/lib/python3.12/site-packages/torch"
START_US = 1_750_000_000_000_000


def frame(file, line, name):
    return {"filename": file, "line": line, "name": name}


def loop(line, *inner):
    """A stack that begins at this line of the script. The innermost frame is given first."""
    return [*inner, frame("/job/train.py", line, "<module>")]


def forward(line, operator="addmm", name="forward"):
    native = frame("??", 0, f"at::_ops::{operator}::call(at::Tensor const&)")
    return loop(20, native, frame("/job/model.py", line, name))


BUILDING = loop(5, frame(f"{TORCH}/nn/modules/module.py", 900, "_apply"))
BACKWARD = [frame("??", 0, "torch::autograd::Engine::thread_main()")]
UPDATE = loop(23, frame(f"{TORCH}/optim/adam.py", 200, "step"))


class Allocator:
    def __init__(self):
        self.events, self.live, self.free_blocks, self.next = [], {}, [], 1 << 40

    def note(self, action, frames=(), **fields):
        time_us = START_US + 10 * len(self.events)
        self.events.append({"action": action, "time_us": time_us, "frames": list(frames), **fields})

    def alloc(self, size, frames=()):
        address, self.next = self.next, self.next + (1 << 34)
        self.live[address] = size, list(frames)
        self.note("segment_alloc", addr=address, size=size)
        self.note("alloc", frames, addr=address, size=size)
        return address

    def free(self, *addresses):
        for address in addresses:
            size, _ = self.live.pop(address)
            for action in ("free_requested", "free_completed", "segment_free"):
                self.note(action, addr=address, size=size)

    def fail(self, size, device_free, frames=(), **more):
        self.note("oom", frames, size=size, device_free=device_free, **more)

    def segments(self, device=0, gap=0, expandable=False):
        """`gap` bytes are free after each block."""
        return [
            {
                "device": device,
                "address": address,
                "total_size": size + gap,
                "is_expandable": expandable,
                "segment_pool_id": (0, 0),
                "blocks": [
                    {"size": size, "requested_size": size, "state": "active_allocated"}
                    | {"frames": frames},
                    *[{"size": gap, "requested_size": 0, "state": "inactive"}] * bool(gap),
                ],
            }
            for address, (size, frames) in self.live.items()
        ]

    def content(self, **layout):
        return {"segments": self.segments(**layout), "device_traces": [self.events]}

    def save(self, path, **layout):
        path.write_bytes(pickle.dumps(self.content(**layout), protocol=4))
        return path


def training(steps=4, activation=30 * MB, leak=0):
    """Two layers with 100 MB of weights each, and Adam's 400 MB of state.

    The backward pass peaks at 800 MB + 2 activations, or at 700 MB + 3. The update peaks at 900 MB.
    """
    gpu = Allocator()
    for _ in range(2):
        gpu.alloc(100 * MB, BUILDING)
    for step in range(steps):
        saved = [gpu.alloc(activation, forward(line)) for line in (11, 12)]
        if leak:
            gpu.alloc(leak, loop(21))
        gradients = []
        for tensor in reversed(saved):
            passed = gpu.alloc(activation, BACKWARD)
            gradients.append(gpu.alloc(100 * MB, BACKWARD))
            gpu.free(tensor, passed)
        for _ in range(4 * (step == 0)):
            gpu.alloc(100 * MB, UPDATE)
        gpu.free(gpu.alloc(100 * MB, UPDATE), *gradients)
    return gpu
