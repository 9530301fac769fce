"""As ring.c, with a buffer and a pickled object in each step."""

from array import array

from mpi4py import MPI

comm = MPI.COMM_WORLD
after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
sent, received = array("d", [comm.rank] * 500), array("d", [0] * 500)
for step in range(40):
    MPI.Request.Waitall([comm.Irecv(received, before), comm.Isend(sent, after)])  # the send
    sent[0] = comm.sendrecv(received[0] + step, after, source=before) + sum(range(50_000))
if comm.rank == 0:
    print(sent[0])
