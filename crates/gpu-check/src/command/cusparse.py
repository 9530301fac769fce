"""Prints the checksum of cuSPARSE's product, then times as many products as each line of input says."""

import sys
import time
from pathlib import Path

import cupy
import numpy
from cupyx import cusparse
from cupyx.scipy.sparse import csr_matrix

folder = Path(sys.argv[1])
lengths, columns = (numpy.fromfile(folder / name, numpy.int32) for name in ("lengths", "columns"))
starts = numpy.concatenate(([0], lengths.cumsum())).astype(numpy.int32)
arrays = (numpy.fromfile(folder / "values"), columns, starts)
matrix = csr_matrix(tuple(map(cupy.asarray, arrays)), shape=(len(lengths), len(lengths)))
index = cupy.arange(len(lengths))
x, y = 1 + index % 7 / 8, cupy.zeros(len(lengths))
cusparse.spmv(matrix, x, y)
print(float(((1 + index % 5) * y).sum()), flush=True)
for line in sys.stdin:
    start = time.perf_counter()
    for _ in range(int(line)):
        cusparse.spmv(matrix, x, y)
    cupy.cuda.Device().synchronize()
    print((time.perf_counter() - start) / int(line), flush=True)
