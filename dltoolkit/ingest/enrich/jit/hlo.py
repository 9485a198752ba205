"""The parts of XLA's `HloProto` that say where a program's instructions came from."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from dltoolkit.ingest.enrich.jit.fusions import Place
from dltoolkit.ingest.xplane.messages import build, text

_PROTO = build(
    {
        "Proto": "module 1 Module",
        "Module": "computations 3 Computation*, entry_id 6 int64, frames 17 FrameIndex",
        "Computation": "instructions 2 Instruction*, id 5 int64",
        "Instruction": "name 1 bytes, opcode 2 bytes, shape 3 Shape, metadata 7 Metadata, "
        "literal 8 bytes, parameter_number 9 int64, id 35 int64, operand_ids 36 int64*, "
        "called_ids 38 int64*",
        "Shape": "element_type 2 int64, dimensions 3 int64*",
        "Metadata": "op_name 2 bytes, file 3 bytes, line 4 int32, frame_id 15 int32",
        "FrameIndex": "files 1 bytes*, functions 2 bytes*, locations 3 Location*, frames 4 Frame*",
        "Location": "file_id 1 int32, function_id 2 int32, line 3 int32",
        "Frame": "location_id 1 int32, parent_id 2 int32",
    }
)["Proto"]

_TYPES = "? pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128"
_CONTAINERS = {b"fusion", b"call", b"while", b"conditional", b"async-start"}
_NO_WORK = {b"parameter", b"constant", b"bitcast", b"tuple", b"get-tuple-element"}
_COMPREHENSION = re.compile(r"(\.<locals>)?\.<(list|dict|set)comp>|(\.<locals>)?\.<genexpr>")

Instruction = Any


def plain_name(name: str) -> str:
    """A function's name as far as it survives in its program's: `<lambda>` gives `jit__lambda`."""
    return re.sub(r"\W", "_", name).strip("_")


class Program:
    def __init__(self, name: str, proto: bytes) -> None:
        """Raises protobuf's `DecodeError`."""
        self.name = name
        self.function = plain_name(re.sub(r"^(p?jit|pmap)_", "", name))
        self._module = _PROTO.FromString(proto).module
        self._computations = {c.id: c.instructions for c in self._module.computations}
        self._stacks: dict[int, list[Place]] = {}

    @cached_property
    def instructions(self) -> dict[str, Instruction]:
        return {text(i.name): i for found in self._computations.values() for i in found}

    @cached_property
    def files(self) -> set[str]:
        named = {i.metadata.file for i in self.instructions.values()}
        return {text(file) for file in named.union(self._module.frames.files)}

    def parts(self, instruction: Instruction) -> Iterator[Instruction]:
        """The instructions that do its work: those fused into it, or else itself."""
        if instruction.opcode not in _CONTAINERS:
            yield instruction
            return
        pending, seen = list(instruction.called_ids), set()
        while pending:
            if (called := pending.pop()) in seen:
                continue
            seen.add(called)
            inner = self._computations.get(called, [])
            # One constant serves every line that has it, and keeps the place of the first.
            constants = {i.id for i in inner if i.opcode == b"constant"}
            for i in inner:
                if i.opcode in _CONTAINERS:
                    pending += i.called_ids
                elif i.opcode not in _NO_WORK and not (
                    i.opcode == b"broadcast" and constants.issuperset(i.operand_ids)
                ):
                    yield i

    def stack(self, instruction: Instruction) -> list[Place]:
        """The frames that made it, innermost first."""
        metadata = instruction.metadata
        if metadata.frame_id not in self._stacks:
            self._stacks[metadata.frame_id] = list(self._frames(metadata.frame_id))
        stated = [Place(text(metadata.file), metadata.line, None)] if metadata.line > 0 else []
        return self._stacks[metadata.frame_id] or stated

    def _frames(self, frame_id: int) -> Iterator[Place]:
        index = self._module.frames
        while 0 < frame_id <= len(index.frames):
            frame = index.frames[frame_id - 1]
            if not 0 < frame.location_id <= len(index.locations):
                return
            at = index.locations[frame.location_id - 1]
            if 0 < at.file_id <= len(index.files) and 0 < at.function_id <= len(index.functions):
                function = _COMPREHENSION.sub("", text(index.functions[at.function_id - 1]))
                file = text(index.files[at.file_id - 1])
                yield Place(file, at.line, function.rpartition(".")[2])
            frame_id = frame.parent_id if frame.parent_id < frame_id else 0

    def parameters(self) -> list[tuple[str, str]]:
        """Each argument's name and type, such as `f32[64,256]`."""
        entry = self._computations.get(self._module.entry_id, [])
        found = sorted(
            (i for i in entry if i.opcode == b"parameter"), key=lambda i: i.parameter_number
        )
        return [
            (text(i.metadata.op_name) or f"argument {i.parameter_number}", shape_of(i))
            for i in found
        ]

    def users(self, instruction: Instruction) -> list[Instruction]:
        return [
            user
            for found in self._computations.values()
            if any(i.name == instruction.name for i in found)
            for user in found
            if instruction.id in user.operand_ids
        ]


def shape_of(instruction: Instruction) -> str:
    shape = instruction.shape
    element = dict(enumerate(_TYPES.split())).get(shape.element_type, f"type{shape.element_type}")
    return f"{element}[{','.join(map(str, shape.dimensions))}]"
