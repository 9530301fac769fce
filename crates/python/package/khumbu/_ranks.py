"""What tuning needs of an mpi4py communicator."""

from __future__ import annotations

import os
import sys
from array import array
from typing import TYPE_CHECKING

from ._native import InputError

if TYPE_CHECKING:
    from mpi4py.MPI import Comm


class Ranks:
    """It talks on a duplicate, so that the caller's messages are not disturbed."""

    def __init__(self, comm: Comm) -> None:
        if not hasattr(comm, "Dup"):
            raise InputError(f"the communicator is a {type(comm).__name__}, not one of mpi4py")
        from mpi4py import MPI

        self._mpi, self._comm = MPI, comm.Dup()
        self._process = os.getpid()
        self.rank, self.size = comm.Get_rank(), comm.Get_size()

    def barrier(self) -> None:
        self._comm.Barrier()

    def broadcast(self, data: bytes, root: int) -> bytes:
        shared = bytearray(data)
        self._comm.Bcast(shared, root)
        return bytes(shared)

    def maximum(self, value: float) -> float:
        greatest = array("d", [value])
        self._comm.Allreduce(self._mpi.IN_PLACE, greatest, self._mpi.MAX)
        return greatest[0]

    def gather(self, own: bytes) -> bytes:
        gathered = bytearray(len(own) * self.size if self.rank == 0 else 0)
        self._comm.Gather(own, gathered if self.rank == 0 else None)
        return bytes(gathered)

    def abort(self, cause: str) -> None:
        """A rank that is alone leaves nobody waiting, and so gets its exception."""
        if self.size > 1:
            print(f"error: rank {self.rank}: {cause}", file=sys.stderr, flush=True)
            self._comm.Abort(1)

    def release(self) -> None:
        # A forked child must make no MPI calls.
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            self._comm.Free()
