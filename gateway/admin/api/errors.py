"""The exception with which the admin API refuses a request."""

from collections.abc import Mapping

from gateway.approvals.change_json import build_problem


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: Mapping[str, str] | None = None,
        **extensions: object,
    ) -> None:
        super().__init__(detail)
        self.problem, self.headers = build_problem(status, code, detail, **extensions), headers or {}
