"""What the client raises, and warns of."""

from typing import Any


class Error(Exception):
    """A refusal by the daemon, and the base of the other errors. `status` is the HTTP status, if
    there was one; `param` is the field at fault."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        param: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.param = param
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} (hint: {self.hint})" if self.hint else self.message


class DataWarning(UserWarning):
    """The daemon made its predictions, but guessed, dropped or did not know something in the
    examples. Or the upload of a folder left something out."""


class Unreachable(Error):
    """No daemon was found, or its response was incomplete."""


class JobFailed(Error):
    """A job failed, with this error, or was cancelled."""

    job: dict[str, Any]

    @classmethod
    def of(cls, job: dict[str, Any]) -> "JobFailed":
        error = job["error"] or {}
        outcome = f"failed: {error['message']}" if error else f"ended as {job['state']}"
        failure = cls(
            f"job {job['id']} {outcome}",
            code=error.get("code", job["state"]),
            param=error.get("param"),
            hint=error.get("hint"),
        )
        failure.job = job
        return failure
