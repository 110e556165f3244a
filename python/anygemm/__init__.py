"""Matrix multiplication on GPUs and the CPU, for the arrays of NumPy, PyTorch, CuPy and JAX.

>>> import numpy as np, anygemm
>>> x, w, bias = np.ones((2, 3), "float32"), np.ones((4, 3), "float32"), np.arange(4, dtype="float32")
>>> anygemm.matmul(x, w.T, epilogue="relu(acc - bias)", bias=bias)[0]
array([3., 2., 1., 0.], dtype=float32)

`anygemm.torch` has operators for training and for `torch.compile`.
"""

from ._core import VERSION, Array, Fault, synchronize
from ._matmul import matmul
from ._operands import Gather, Groups, Quantised, Sparse

__all__ = ["Array", "Fault", "Gather", "Groups", "Quantised", "Sparse", "matmul", "synchronize"]
__version__ = VERSION
