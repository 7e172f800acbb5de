"""A case's buffers: prepared before a launch, and looked at after it."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from plugbench.core import judge
from plugbench.core.errors import HarnessError
from plugbench.core.judge import DrawKey
from plugbench.core.plan import Array, Computed, Moved, Plan, Region, Tensor, Write
from plugbench.device import abi, tasks
from plugbench.device.base import Device, Gpu
from plugbench.device.memory import GUARD_BYTES, Memory, Release, Side
from plugbench.device.tasks import Count, Tally
from plugbench.verify import strips
from plugbench.verify.rulings import JudgedOutput, Rulings

# Poison is the expected value XOR one of these, so no byte of it can pass for right.
FIRST_POISON = 0x5A
SECOND_POISON = 0xFF

# Scratch memory holds these. As fp16, bf16 or fp32 they are finite, of opposite signs, and larger
# than any convertible input, so they are still known after an engine has converted them.
_FIRST_SCRATCH_POISON = 0x46
_LATER_SCRATCH_POISON = 0xC6

Draw = Literal["real", "decoy"]


@dataclass(frozen=True, kw_only=True)
class Scan:
    """What one launch left behind. All but `outputs` hold only what is damaged."""

    outputs: Mapping[str, Tally] = field(default_factory=dict)
    guards: Mapping[tuple[str, Side], Count] = field(default_factory=dict)
    modified: Mapping[str, Count] = field(default_factory=dict)
    cells: Mapping[str, str] = field(default_factory=dict)
    """Where in each output the damage lies."""
    released: Mapping[Release, Count] = field(default_factory=dict)
    """What was written to memory that had been given back."""

    @property
    def bad_output_bytes(self) -> int:
        return sum(tally.bad.bytes for tally in self.outputs.values())


def memory_needed(plan: Plan, workspace_bytes: int, overrun_bytes: int) -> int:
    """For an op that is right. A damaged output is held twice."""
    sizes = [tensor.nbytes for tensor in plan.tensors] + [workspace_bytes]
    guards = 2 * GUARD_BYTES * len(sizes) + overrun_bytes * len(_touched(plan))
    drawn = sum(2 * tensor.nbytes for tensor in plan.tensors if tensor.values)
    computed = sum(plan.tensor(name).nbytes for name in _computed(plan))
    return sum(sizes) + guards + drawn + computed


def _scratch_poison(mask: int) -> int:
    return _FIRST_SCRATCH_POISON if mask == FIRST_POISON else _LATER_SCRATCH_POISON


def _touched(plan: Plan) -> set[str]:
    sources = {w.source.tensor for w in plan.writes if isinstance(w.source, Moved)}
    return sources | {tensor.name for tensor in plan.tensors if tensor.direction != "in"}


def _computed(plan: Plan) -> dict[str, Computed]:
    return {w.tensor: w.source for w in plan.writes if isinstance(w.source, Computed)}


class _Inputs(dict[str, Array]):
    """Holds those that were drawn, and fetches any other when a reference looks it up."""

    def __init__(self, fetch: Callable[[str], Array]) -> None:
        self._fetch = fetch

    def __missing__(self, name: str) -> Array:
        return self._fetch(name)


class Buffers:
    """Inputs are drawn twice: the real ones, and decoys that stand in until those arrive."""

    def __init__(
        self,
        plan: Plan,
        device: Device,
        memory: Memory,
        *,
        seed: int,
        workspace_bytes: int = 0,
        overrun_bytes: int = 0,
    ) -> None:
        self.plan, self.device, self.memory, self._seed = plan, device, memory, seed
        touched = _touched(plan)
        on_device = [tensor for tensor in plan.tensors if not tensor.host_values]
        self.addresses = {
            t.name: memory.guarded(
                t.name,
                t.nbytes,
                overrun_bytes if t.name in touched else 0,
                on_peer=t.on_peer,
                shift_bytes=t.shift_bytes,
            ).address
            for t in on_device
        }
        for tensor in plan.tensors:
            if tensor.host_values:
                table = np.asarray(tensor.host_values(self.addresses), tensor.dtype.storage)
                self.addresses[tensor.name] = memory.on_host(table)
        self.workspace = memory.guarded("workspace", workspace_bytes)
        self._mask = FIRST_POISON
        self._loaded: Draw = "real"
        self._decoy_name: DrawKey = judge.DECOY
        self._rulings = Rulings(device)
        self._earlier: dict[str, int] = {}
        self._located: dict[tuple[str, Tally], str] = {}

        self._drawn = _Inputs(self._fetch)
        draws: tuple[Draw, ...] = ("real", "decoy")
        self._contents = {
            draw: {tensor.name: self._draw(tensor, draw) for tensor in on_device} for draw in draws
        }
        # Inputs, and outputs with bytes that no write covers.
        self._kept = [
            t
            for t in on_device
            if t.direction != "out"
            or (plan.bytes_written(t.name) < t.nbytes and not t.free_padding)
        ]

    @functools.cached_property
    def _references(self) -> dict[str, abi.Content]:
        return {
            name: self._store(self.plan.tensor(name), computed.reference(self._drawn))
            for name, computed in _computed(self.plan).items()
        }

    def _fetch(self, name: str) -> Array:
        tensor = self.plan.tensor(name)
        self.device.fill([self._initial_task(name, Region(tensor.nbytes))])
        return self.device.download(self.addresses[name], tensor.nbytes).view(tensor.dtype.storage)

    def read(self, name: str) -> Array:
        """The tensor as it is now."""
        tensor = self.plan.tensor(name)
        stored = self.device.download(self.addresses[name], tensor.nbytes)
        return tensor.elements_in(stored.view(tensor.dtype.storage))

    def redraw(self, name: DrawKey) -> bool:
        """Replaces the decoys with the draw of this name. False if there is none."""
        tensors, decoys = self.plan.tensors, self._contents["decoy"]
        if not self.plan.is_judged:
            decoys.update({tensor.name: self._draw(tensor, name) for tensor in tensors})
        elif (inputs := judge.current().inputs(name)) is not None:
            for tensor, storage in inputs.items():
                self.device.upload(decoys[tensor].value, np.ascontiguousarray(storage))
        else:
            return False
        self._decoy_name = name
        return True

    def _draw(self, tensor: Tensor, draw: DrawKey) -> abi.Content:
        digest = hashlib.sha256(f"{self._seed}/{tensor.name}/{draw}".encode()).digest()
        seed = int.from_bytes(digest[:8], "little")
        if not tensor.values:
            return tasks.noise(seed, tensor.dtype, tensor.noise)
        values = tensor.decoys if draw == "decoy" and tensor.decoys else tensor.values
        array = np.asarray(values(np.random.default_rng(seed)), tensor.dtype.storage)
        if draw == "real":
            self._drawn[tensor.name] = array
        return self._store(tensor, array)

    def _store(self, tensor: Tensor, values: Array) -> abi.Content:
        array = np.ascontiguousarray(values, tensor.dtype.storage)
        if array.nbytes != tensor.nbytes:
            raise HarnessError(f"{tensor} has {tensor.nbytes} bytes, its values {array.nbytes}.")
        address = self.memory.plain(array.nbytes, on_peer=tensor.on_peer)
        self.device.upload(address, array)
        return tasks.stored_at(address)

    def _initial_task(self, tensor: str, region: Region, draw: Draw = "real") -> abi.Task:
        return tasks.task(self.addresses[tensor], region, self._contents[draw][tensor])

    def _write_task(self, write: Write) -> abi.Task:
        source, content, tolerance = None, tasks.constant(0), None
        dtype = self.plan.tensor(write.tensor).dtype
        if isinstance(write.source, Moved):
            draw = self._loaded if self.plan.redraws else "real"
            source, content = write.source.layout, self._contents[draw][write.source.tensor]
        elif isinstance(write.source, Computed):
            content = self._references[write.tensor]
            tolerance = write.source.tolerance or (dtype.rtol, 1e-5)
        return tasks.task(
            self.addresses[write.tensor],
            write.region,
            content,
            source=source,
            mask=0 if self.plan.is_in_place(write) else self._mask,
            earlier=self._earlier.get(write.tensor)
            if self._mask and self._loaded == "real"
            else None,
            earlier_mask=FIRST_POISON,
            dtype=dtype,
            tolerance=tolerance,
            residues=(
                self._residue(write.tensor, self._mask),
                self._residue(write.tensor, FIRST_POISON),
            ),
        )

    def _residue(self, name: str, mask: int) -> int:
        """The top byte that scratch poison has when it reaches a staged output; else 0."""
        if not self.plan.is_staged(name):
            return 0
        inner, outer = self.plan.given(name).dtype, self.plan.tensor(name).dtype
        poison = np.full(inner.itemsize, _scratch_poison(mask), np.uint8).view(inner.numpy)
        return int(poison.astype(outer.numpy).view(np.uint8)[-1])

    def load(self, draw: Draw) -> None:
        """Enqueues the inputs alone."""
        self._loaded = draw
        self.device.fill([self._initial_task(t.name, Region(t.nbytes), draw) for t in self._kept])

    def reload_late(self, gpu: Gpu) -> None:
        """After `prepare`: puts decoys into the inputs, which the last kernel then replaces."""
        poisoned = {w.tensor for w in self.plan.writes if not self.plan.is_in_place(w)}
        inputs = [t for t in self._kept if t.direction != "out" and t.name not in poisoned]
        gpu.fill([self._initial_task(t.name, Region(t.nbytes), "decoy") for t in inputs])
        gpu.fill_late([self._initial_task(t.name, Region(t.nbytes)) for t in inputs])

    def prepare(self, mask: int = SECOND_POISON, draw: Draw = "real") -> None:
        """Enqueues the inputs, the guard bands, and poison for the outputs and the workspace.

        With a mask of 0 the outputs get what belongs in them, as a reused buffer may.
        """
        self._mask, self._loaded = mask, draw
        written = [(write, self._write_task(write)) for write in self.plan.writes]
        self.load(draw)  # after the references are made, which may load the real inputs
        poison = [task for write, task in written if not self.plan.is_in_place(write)]
        self.memory.scratch_poison = _scratch_poison(mask)
        scratch = self.memory.scratch_task(self.workspace.address, self.workspace.nbytes)
        self.device.fill([*self.memory.arm_guards(mask), scratch, *poison])

    def _scan_outputs(self) -> dict[str, Tally]:
        self.device.synchronize()
        if not self.plan.is_judged:
            return self._tally_outputs()
        outputs = list(map(self._judged, self.plan.steps[-1].outputs))
        if self._loaded == "decoy":
            return self._rulings.on_other_inputs(self._decoy_name, outputs)
        return self._rulings.on_real_inputs(outputs, self._tally_outputs)

    def _judged(self, name: str) -> JudgedOutput:
        # A written element may equal one poison by chance, but not both.
        is_remembered = self._mask == FIRST_POISON or name in self._earlier
        must_write = name not in self.plan.may_leave_unwritten
        poison_mask = self._mask if is_remembered and must_write else 0
        expected = self._references[name].value
        return JudgedOutput(self.plan.tensor(name), self.addresses[name], expected, poison_mask)

    def _tally_outputs(self) -> dict[str, Tally]:
        outputs: dict[str, Tally] = {}
        tallies = self.device.scan([self._write_task(write) for write in self.plan.writes])
        for write, tally in zip(self.plan.writes, tallies, strict=True):
            outputs[write.tensor] = outputs.get(write.tensor, Tally()).merge(tally)
        return outputs

    def holds(self, *writes: Write) -> bool:
        """Whether the outputs have just these bytes now, be the writes the plan's or not."""
        wanted = [self._write_task(write) for write in writes]
        for task in wanted:
            task.earlier = None
        return not any(tally.bad.bytes for tally in self.device.scan(wanted))

    def _scan_released(self) -> dict[Release, Count]:
        scans, found = self.memory.released_tasks(), dict[Release, Count]()
        for (release, _), tally in zip(scans, self.device.scan([j for _, j in scans]), strict=True):
            if tally.wrong.bytes:
                found[release] = found.get(release, Count()).merge(tally.wrong)
        return found

    def _locate(self, name: str, tally: Tally) -> str:
        """Most scans of a faulty op see the same damage, which is scanned for once."""
        if (name, tally) not in self._located:
            tensor, writes = self.plan.tensor(name), self.plan.writes
            pieces = [p for w in writes if w.tensor == name for p in strips.pieces(w, tensor)]
            tallies = self.device.scan([self._write_task(piece) for piece in pieces])
            self._located[name, tally] = strips.cells(tensor, zip(pieces, tallies, strict=True))
        return self._located[name, tally]

    def scan(self, *, remember: bool = False) -> Scan:
        """With `remember`, later scans judge each damaged output together with this one.

        Only then is a byte known to be unwritten, and not just wrong in the way of the poison.
        """
        outputs, cells = self._scan_outputs(), {}
        draw = self._loaded
        for name, tally in outputs.items() if draw == "real" else ():
            if tally.bad.bytes and not remember:
                cells[name] = self._locate(name, tally)
            elif tally.bad.bytes:
                with contextlib.suppress(MemoryError):  # single scans still see the damage
                    tensor = self.plan.tensor(name)
                    whole = Region(tensor.nbytes)
                    self._earlier[name] = self.memory.plain(whole.nbytes, on_peer=tensor.on_peer)
                    content = tasks.stored_at(self.addresses[name])
                    self.device.fill([tasks.task(self._earlier[name], whole, content)])

        # With its writes undone, a tensor must be just as it was loaded.
        kept = [tensor.name for tensor in self._kept]
        undo = [
            self._initial_task(w.tensor, w.region, draw)
            for w in self.plan.writes
            if w.tensor in kept
        ]
        self.device.fill(undo)
        bands, scans = self.memory.guard_scans(self._mask)
        tallies = self.device.scan(
            [self._initial_task(t.name, Region(t.nbytes), draw) for t in self._kept] + scans
        )
        counts = [tally.wrong for tally in tallies]
        return Scan(
            outputs=outputs,
            cells=cells,
            released=self._scan_released(),
            modified={k: c for k, c in zip(kept, counts[: len(kept)], strict=True) if c.bytes},
            guards={k: c for k, c in zip(bands, counts[len(kept) :], strict=True) if c.bytes},
        )
