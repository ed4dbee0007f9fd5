"""The exceptions, and how the daemon's errors become them."""

import concurrent.futures
import linecache
from typing import Any

from grpc import Future, StatusCode

from weft import v1
from weft._origins import with_own_names


class Error(Exception):
    """Anything that Weft refused or failed to do.

    Attributes:
      file, line: where the task or declaration at fault was made, if there is one.
      task, data: the names of the task and the data at fault, or "".
      job_id: the job that left `data` failed, when that is the cause; else 0.
    """

    file = ""
    line = 0
    task = ""
    data = ""
    job_id = 0

    def __init__(self, *args: Any) -> None:
        super().__init__(*(with_own_names(arg) if isinstance(arg, str) else arg for arg in args))


class InvalidArgument(Error, ValueError):
    """A bad graph, kernel source, value or option. Nothing ran, and nothing changed."""


class NotFound(Error, LookupError):
    """No data, graph or job has that name or id."""


class AlreadyExists(Error):
    """The name is taken."""


class FailedPrecondition(Error):
    """The present state forbids the call: say the data has no value, is frozen, or is failed."""


class ResourceExhausted(Error):
    """Out of memory, or over a limit. For a quota, `quota`, `limit` and `use` say which."""

    quota = ""
    limit = 0.0
    use = 0.0


class PermissionDenied(Error):
    """The tenant may not do that."""


class Unauthenticated(PermissionDenied):
    """The daemon doesn't know the caller: its token is missing, wrong, expired or revoked."""


class Unavailable(Error, ConnectionError):
    """No daemon answers, or it went away."""


class DataLoss(Error):
    """Saved data is damaged, or a private daemon couldn't save its data as it stopped."""


class JobFailed(Error):
    """A job stopped while it ran. Data that it may have written is failed until overwritten."""


class DeadlineExceeded(JobFailed):
    """A job, or a wait for an event, passed its deadline."""


class Interrupted(JobFailed):
    """A detached job was running when the daemon ended, and couldn't be suspended."""


class Cancelled(Error, concurrent.futures.CancelledError):
    """The job was cancelled, or its connection closed."""


_KINDS: dict[int, type[Error]] = {
    code.value[0]: kind
    for code, kind in {
        StatusCode.CANCELLED: Cancelled,
        StatusCode.INVALID_ARGUMENT: InvalidArgument,
        StatusCode.OUT_OF_RANGE: InvalidArgument,
        StatusCode.DEADLINE_EXCEEDED: DeadlineExceeded,
        StatusCode.NOT_FOUND: NotFound,
        StatusCode.ALREADY_EXISTS: AlreadyExists,
        StatusCode.PERMISSION_DENIED: PermissionDenied,
        StatusCode.RESOURCE_EXHAUSTED: ResourceExhausted,
        StatusCode.FAILED_PRECONDITION: FailedPrecondition,
        StatusCode.UNAVAILABLE: Unavailable,
        StatusCode.DATA_LOSS: DataLoss,
        StatusCode.UNAUTHENTICATED: Unauthenticated,
    }.items()
}


def _make(kind: type[Error], error: v1.Error) -> Error:
    file, line = error.location.file, error.location.line
    text = error.message
    if source := linecache.getline(file, line).strip():
        text += f'\n  File "{file}", line {line}\n    {source}'
    made = kind(text)
    made.file, made.line = file, line
    made.task, made.data, made.job_id = error.task, error.data, error.job_id
    if isinstance(made, ResourceExhausted):
        made.quota, made.limit, made.use = error.quota, error.limit, error.use
    return made


def from_call(failure: Any) -> Error:
    """The exception for a grpc.RpcError."""
    error = v1.Error(code=failure.code().value[0], message=failure.details())
    if failure.code() == StatusCode.UNIMPLEMENTED and not error.message:
        error.message = "the daemon doesn't have this call\n  it is older than this client"
    # gRPC cancels the calls that are open when a daemon stops.
    is_cancelled_here = isinstance(failure, Future) and failure.cancelled()
    if failure.code() == StatusCode.CANCELLED and not is_cancelled_here:
        error = v1.Error(code=StatusCode.UNAVAILABLE.value[0], message="it has stopped")
    if trailer := dict(failure.trailing_metadata() or ()).get("grpc-status-details-bin"):
        for detail in v1.StatusDetails.FromString(trailer).details:
            if detail.type_url.endswith("/weft.v1.Error"):
                error = v1.Error.FromString(detail.value)
    return from_message(error)


def from_message(error: v1.Error) -> Error:
    """The exception for the status that ended a call."""
    return _make(_KINDS.get(error.code, Error), error)


def from_job(info: v1.JobInfo) -> Error:
    """The exception for a job that ended in anything but success."""
    kind = _KINDS.get(info.error.code, Error)
    if info.state == v1.CANCELLED:
        kind = Cancelled
    elif info.state == v1.INTERRUPTED:
        kind = Interrupted
    elif info.state == v1.FAILED and kind not in (DeadlineExceeded, ResourceExhausted):
        kind = JobFailed
    return _make(kind, info.error)
