"""Mock operations for config/tools-intelligence.yaml, a catalog that the demo does not serve."""

from functools import partial

from pydantic import BaseModel, Field, HttpUrl

from gateway.demo.api import PageQuery, get_row_by_id, parse_query


class ReportQuery(PageQuery):
    type: str | None = None
    q: str = ""


class AccountRequest(BaseModel):
    url: HttpUrl = Field(alias="companyUrl")


class PersonRequest(BaseModel):
    url: HttpUrl = Field(alias="personUrl")


def build_report(workspace, report_type):
    return {
        "id": f"{workspace.icp['id']}_{report_type}_report",
        "type": report_type,
        "name": f"Example {report_type}",
        "status": "completed",
    }


async def get_usage(_request, workspace):
    return {"data": {"activity": {"postsMonitored": len(workspace.posts)}}}


async def list_reports(request, workspace):
    query = parse_query(ReportQuery, request)
    reports = [build_report(workspace, each) for each in ("account", "person") if query.type in (None, each)]
    return query.select_page([report for report in reports if query.q.lower() in report["name"].lower()])


async def get_report(report_type, request, workspace):
    return get_row_by_id([build_report(workspace, report_type)], request.match_info["id"])


async def create_report(report_type, request_model, request, workspace):
    request_model.model_validate_json(await request.read())
    return {"data": build_report(workspace, report_type)}


def add_intelligence_operations(api):
    api.add_operation("GET", "/usage", "read:usage", get_usage)
    api.add_operation("GET", "/intelligence", "read:intelligence", list_reports)
    for path, report_type, request_model in (
        ("/intelligence/accounts", "account", AccountRequest),
        ("/intelligence/people", "person", PersonRequest),
    ):
        api.add_operation("GET", f"{path}/{{id}}", "read:intelligence", partial(get_report, report_type))
        api.add_operation(
            "POST", path, "write:intelligence", partial(create_report, report_type, request_model)
        )
