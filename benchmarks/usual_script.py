"""The peer: an exhaustive float32 audit of torch's erf as it is usually written.

Chunks of consecutive floats, NumPy, and SciPy in float64 as the truth.
"""

import numpy as np
import torch
from scipy import special

CHUNK = 2**20

worst, misrounded = 0.0, 0
with np.errstate(all="ignore"):
    for start in range(0, 2**32, CHUNK):
        x = np.arange(start, start + CHUNK, dtype=np.uint32).view(np.float32)
        y = torch.erf(torch.from_numpy(x)).numpy()
        true = special.erf(x.astype(np.float64))
        ulp = np.ldexp(1.0, np.maximum(np.frexp(true)[1] - 1, -126) - 23)
        error = np.abs(y - true) / ulp
        finite = np.isfinite(error)
        worst = max(worst, error.max(initial=0.0, where=finite))
        misrounded += np.count_nonzero((y != true.astype(np.float32)) & finite)
print(worst, misrounded)
