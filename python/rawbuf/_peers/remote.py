"""What a card leads to."""

from rawbuf._buffers.medium import Medium
from rawbuf._files.checkpoint import Checkpoint


class RemoteBuffer(Medium):
    """A peer's buffer or pool, as a side of `copy` and `copy_blocks`. `Agent.attach` gives one."""

    __module__ = "rawbuf"


class RemoteArrays(Checkpoint):
    """One version of a peer's arrays, as lazy arrays by name. `Agent.attach` gives one."""

    __module__ = "rawbuf"

    @property
    def version(self) -> int:
        """1 for the arrays as they were first shared, and one more for each refresh."""
        return int(self.metadata["version"])

    def __repr__(self) -> str:
        return f"<rawbuf.RemoteArrays: {len(self)} of {self.path}, version {self.version}>"
