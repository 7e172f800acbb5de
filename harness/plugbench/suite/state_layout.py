"""How recurrent state is paged, and which of its slots a paged_state case moves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

HIDDEN, KERNEL = 5120, 4

SLOT_SHAPES = {
    "mamba": ((16, HIDDEN), (KERNEL - 1, HIDDEN)),
    "mamba2": ((HIDDEN // 64, 128, 64), (KERNEL - 1, 5376)),
}
"""Of the recurrent and the convolution state, in Mamba 2.8B and Mamba-2 2.7B."""


@dataclass(frozen=True, kw_only=True)
class Paging:
    model: str
    layers: int
    beams: int
    most_sequences: int
    most_beams: int
    storing: tuple[int, ...]
    loading: tuple[int, ...]

    @classmethod
    def parse(cls, shape: str) -> "Paging":
        """`MODEL-LxB` is L layers and B sequences; then `-beamsN`, `-badslot` or `-badbeams`.

        >>> paging = Paging.parse("mamba-8x2-beams4")
        >>> paging.slot_count, paging.rows, paging.slots([3])
        (25, 8, [16, 17, 18, 19])
        """
        found = re.fullmatch(r"(\w+)-(\d+)x(\d+)(?:-beams(\d+))?(?:-bad(slot|beams))?", shape)
        assert found, shape
        batch, beams = int(found[3]), int(found[4] or 1)
        count = 2 * batch + 1  # one is in neither batch
        order = [int(n) for n in np.random.RandomState(batch).permutation(count)]
        storing = [*order[: batch - 1], count if found[5] == "slot" else order[batch - 1]]
        return cls(
            model=found[1],
            layers=int(found[2]),
            beams=beams + (found[5] == "beams"),
            most_sequences=count,
            most_beams=beams,
            storing=tuple(storing),
            loading=tuple(order[batch : 2 * batch]),
        )

    @property
    def slots_per_sequence(self) -> int:
        """With beams, the first is kept for the context."""
        return 1 if self.most_beams == 1 else self.most_beams + 1

    @property
    def slot_count(self) -> int:
        return self.most_sequences * self.slots_per_sequence

    @property
    def rows(self) -> int:
        return len(self.storing) * self.beams

    def slots(self, sequences: Sequence[int]) -> list[int]:
        own = [0] if self.beams == 1 else range(1, self.beams + 1)
        return [sequence * self.slots_per_sequence + n for sequence in sequences for n in own]

    @property
    def invalid(self) -> str | None:
        if self.beams > self.most_beams:
            return f"there is no room for {self.beams} beams"
        if max(self.storing) >= self.most_sequences:
            return f"sequence {max(self.storing)} has no slot"
        return None
