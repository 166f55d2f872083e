"""Matrix products in OpenBLAS, through NumPy, or through SciPy where they add to the result."""

from __future__ import annotations

import itertools

import numpy as np
from job import Job, Report, matmul_operands, samples_of, serve, time_steps
from scipy.linalg.blas import sgemm


def matmul(job: Job) -> Report:
    left, copies, out = matmul_operands(job)
    left = left.mT if job["left_transposed"] else left
    rights = itertools.cycle(copies.mT if job["right_transposed"] else copies)

    def multiply() -> None:
        np.matmul(left, next(rights), out=out)

    def accumulate() -> None:
        # BLAS is column-major, so this is the transposed product. SciPy would copy any other layout.
        (a, flip_a), (b, flip_b) = (
            (x.T, 0) if x.flags.c_contiguous else (x, 1) for x in (next(rights), left)
        )
        sgemm(1, a, b, beta=1, c=out.T, trans_a=flip_a, trans_b=flip_b, overwrite_c=True)

    call = accumulate if job["accumulate"] else multiply
    call()
    return {"values": {"output": samples_of(out)}, "ms": time_steps(job, call)}


if __name__ == "__main__":
    serve({"matmul": matmul})
