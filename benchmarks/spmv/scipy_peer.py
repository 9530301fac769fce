"""Times SciPy's product for the matrix in argv: each line of input is a number of products to run."""

import sys
import time

import numpy as np
import scipy.io


def main() -> None:
    matrix = scipy.io.mmread(sys.argv[1]).tocsr().astype(np.float64)
    x = 1 + np.arange(matrix.shape[1]) % 7 / 8
    for line in sys.stdin:
        count = int(line)
        start = time.perf_counter()
        for _ in range(count):
            matrix @ x
        print((time.perf_counter() - start) / count, flush=True)


if __name__ == "__main__":
    main()
