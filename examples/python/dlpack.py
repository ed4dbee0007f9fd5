"""Weft, PyTorch and CuPy take turns on one array on the GPU, with no copies. It prints 3 5 7 9."""

import cupy
import numpy as np
import torch

import weft

with weft.local() as gpu:
    x = gpu.empty(1 << 20, "f32")
    count = gpu.graph()
    count.for_each("x(i) = i;", x=x, over=x)
    count.run()

    with x.lend() as loan:  # After the job, and before any later one.
        tensor = torch.from_dlpack(loan)
        array = cupy.from_dlpack(loan)
        assert tensor.is_cuda and tensor.data_ptr() == array.data.ptr
        tensor.mul_(2)
        array += 1

    add = gpu.graph()
    add.for_each("x(i) += 2;", x=x, over=x)
    add.run()

    result = x.numpy()
    np.testing.assert_array_equal(result, 2 * np.arange(x.size) + 3)
    print(*result[:4].astype(int))
