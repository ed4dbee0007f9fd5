"""The client of Weft, a daemon that runs task graphs on a machine's GPUs.

    import numpy as np, weft

    with weft.connect() as gpu:  # weft.local() starts a private daemon
        x = gpu.array(np.arange(1000, dtype="f4"))
        y = gpu.zeros(1000, "f4")
        graph = gpu.graph()
        a = graph.param("a", np.float32(2))
        graph.for_each("y(i) += a * x(i);", x=x, y=y, a=a, over=y)
        graph.run({"a": 3}).wait()
        print(y.numpy())

`weft.v1` has the API's messages, and `weft.ray` spreads work over many machines.
"""

# ruff: noqa: E402
import pkgutil

# A program may generate stubs of its own, which protoc puts in another directory named weft.
__path__ = pkgutil.extend_path(__path__, __name__)

from weft._array import Array
from weft._connection import Connection, connect, local
from weft._data import Bundle, Data, Operand, Shaped, Slice, Tile, Variable
from weft._errors import (
    AlreadyExists,
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Interrupted,
    InvalidArgument,
    JobFailed,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from weft._expressions import Expression, Param, cdiv, maximum, minimum
from weft._graph import Graph
from weft._job import Emit, Job, Result
from weft._loan import Loan
from weft._modules import ModuleOptions
from weft._runnable import NamedGraph, RunOptions
from weft._sparse import SparseMatrix
from weft._tasks import Options
from weft._values import DType, struct

__all__ = [
    "AlreadyExists", "Array", "Bundle", "Cancelled", "Connection", "DType", "Data", "DataLoss",
    "DeadlineExceeded", "Emit", "Error", "Expression", "FailedPrecondition", "Graph", "Interrupted",
    "InvalidArgument", "Job", "JobFailed", "Loan", "ModuleOptions", "NamedGraph", "NotFound",
    "Operand", "Options", "Param", "PermissionDenied", "ResourceExhausted", "Result", "RunOptions",
    "Shaped", "Slice", "SparseMatrix", "Tile", "Unauthenticated", "Unavailable", "Variable", "cdiv",
    "connect", "local", "maximum", "minimum", "struct",
]  # fmt: skip

# Tracebacks then say weft.JobFailed, as a program spells it.
for _name in __all__:
    if isinstance(_kind := globals()[_name], type) and issubclass(_kind, Error):
        _kind.__module__ = __name__
