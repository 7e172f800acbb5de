"""The name of one thing to measure."""

from dataclasses import dataclass

from plugbench.core.records import Words

Role = Words["corrected", "tuned", "baseline", "faulty"]


@dataclass(frozen=True, kw_only=True)
class Case:
    family: str
    variant: str
    host: str
    dtype: str
    shape: str
    role: Role

    @property
    def id(self) -> str:
        return f"{self.family}/{self.variant}/{self.host}/{self.dtype}/{self.shape}"

    def to_json(self) -> dict[str, str]:
        return {"id": self.id, **vars(self)}
