"""The `config` and `audiences` steps."""

from tests.doctor.helpers import run_doctor


async def test_invalid_config_reports_every_problem_and_sends_no_request(gateway, api):
    gateway.site.write_config({"listn": "x", "workers": "many"})
    report = await run_doctor(gateway)
    assert report.problems == [("config", "fail")] * 2
    assert "'listen'" in report["config"]
    assert api.requests == []


async def test_audiences_without_the_public_url_warn(run_gateway):
    gateway = await run_gateway({"auth": {"audiences": ["https://api.example"]}})
    report = await run_doctor(gateway)
    assert (report.problems, gateway.url in report["audiences"]) == ([("audiences", "warn")], True)
