"""A job whose result shows whether a product was fused with a sum."""

import json

# With a = 1 + 2^-12, a * a is 1 + 2^-11 once it is rounded. An FMA would leave 2^-24 in y.
ROUNDED = {"y": [0.0] * 12}

# The product is made before the loop, so its PTX has a `mul` and an `add`, and no `fma`.
SOURCE = """
extern "C" __global__ void offset(float* y, const float* x, float a, float b, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = a * b + x[i];
}
"""


def product_and_sum(module: object = None) -> str:
    """Three rounds of four launches, which can be both batched and chained."""
    a = {"f32": 1 + 2**-12}
    arguments = [{"update": "y.tile(t % 4)"}, {"read": "x"}, a, a, {"i32": 3}]
    launch = {"kernel": "offset", "grid": 1, "block": 32, "args": arguments}
    job = {
        "modules": [module or {"source": SOURCE}],
        "data": {
            "x": {"dtype": "f32", "shape": [3], "fill": -(1 + 2**-11)},
            "y": {"dtype": "f32", "shape": [12], "tile": [3], "fill": 1},
        },
        "tasks": [{"for": "t", "range": 12, "tasks": [launch]}],
        "outputs": ["y"],
    }
    return json.dumps(job)
