"""The shipped fixtures describe one workspace, are mutually consistent, and link only to reserved domains."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean

import pytest
import yaml

from gateway.tools.spec import CatalogFile

ROOT = Path(__file__).parents[2]
SAMPLE_DIRECTORY = ROOT / "sample_data"
PERIOD_END = datetime(2027, 1, 1, tzinfo=UTC)


def load_fixture(name):
    return json.loads((SAMPLE_DIRECTORY / name).read_bytes())


def load_catalog(name):
    return CatalogFile.model_validate(yaml.safe_load((ROOT / "config" / name).read_bytes())).tools


def get_created_at(row):
    return datetime.fromisoformat(row["createdAt"])


SIGNALS = load_fixture("signals.json")["data"]
POSTS = load_fixture("watchlist.json")["data"]
REPORTS = load_fixture("intelligence.json")["data"]
SOURCES = {source["id"]: source for source in load_fixture("sources.json")["all"]["data"]}
POST_BY_PREVIEW = {post["preview"]: post for post in POSTS}
TOOLS = load_catalog("tools.yaml") + load_catalog("tools-intelligence.yaml")


@pytest.mark.parametrize(
    ("name", "min_row_count"), [("signals.json", 50), ("watchlist.json", 20), ("intelligence.json", 8)]
)
def test_lists_are_complete_and_newest_first_with_distinct_ids(name, min_row_count):
    rows = load_fixture(name)["data"]
    assert load_fixture(name)["total"] == len(rows) == len({row["id"] for row in rows}) >= min_row_count
    assert rows == sorted(rows, key=get_created_at, reverse=True)
    assert get_created_at(rows[0]) < PERIOD_END


def test_signals_cover_every_filter():
    assert {signal["strength"] for signal in SIGNALS} == set(range(3, 11))
    assert {signal["type"] for signal in SIGNALS} > {"KEYWORD_SEARCH_COMMENT", "COMPANY_PAGE_REACTION"}
    assert len({signal["whyItMatters"] for signal in SIGNALS}) == len(SIGNALS)


def test_each_signal_follows_a_watched_post_from_a_source_of_its_type():
    for signal in SIGNALS:
        post = POST_BY_PREVIEW[signal["postPreview"]]
        source = SOURCES[post["sourceId"]]
        assert get_created_at(source) < get_created_at(post) < get_created_at(signal)
        assert signal["type"].startswith(source["type"].upper())


def test_personas_come_from_the_profile():
    personas = {signal["icp"]["persona"] for signal in SIGNALS if signal["icp"]} - {None}
    assert personas == set(load_fixture("icp.json")["data"]["targetPersonas"])


@pytest.mark.parametrize(("period", "days"), [("7", 7), ("30", 30), ("all", 9999)])
def test_source_counts_agree_with_the_signals_and_the_watchlist(period, days):
    since, variant = PERIOD_END - timedelta(days), load_fixture("sources.json")[period]
    assert [source["id"] for source in variant["data"]] == list(SOURCES)
    assert variant["total"] == len(SOURCES) == 8
    for source in variant["data"]:
        posts = {post["preview"]: post for post in POSTS if post["sourceId"] == source["id"]}
        strengths = [
            row["strength"] for row in SIGNALS if row["postPreview"] in posts and get_created_at(row) >= since
        ]
        assert source["signalCount"] == len(strengths)
        assert source["strengthScore"] == (round(mean(strengths), 1) if strengths else None)
        assert source["totalPosts"] >= source["qualifiedPosts"]
        assert source["qualifiedPosts"] == sum(get_created_at(post) >= since for post in posts.values())


def test_usage_agrees_with_the_other_files():
    assert load_fixture("usage.json")["data"] == {
        "activity": {
            "signalsThisMonth": sum(get_created_at(signal).month == 12 for signal in SIGNALS),
            "signalsLastMonth": sum(get_created_at(signal).month == 11 for signal in SIGNALS),
            "activeSources": sum(source["isActive"] for source in SOURCES.values()),
            "postsMonitored": len(POSTS),
        },
        "systemStatus": {"lastActivityAt": SIGNALS[0]["createdAt"], "operational": True},
    }


@pytest.mark.parametrize(("report_type", "name"), [("account", "accounts"), ("person", "people")])
def test_each_listed_report_has_a_detail_row_and_names_a_signals_company(report_type, name):
    reports = load_fixture(f"intelligence-{name}.json")["data"]
    assert reports == [report for report in REPORTS if report["type"] == report_type]
    companies = {signal["person"]["company"] for signal in SIGNALS}
    assert {report["name"].split(" at ")[-1] for report in reports} <= companies


def test_every_link_is_to_a_reserved_domain():
    text = "".join(path.read_text("utf-8") for path in SAMPLE_DIRECTORY.glob("*.json"))
    assert set(re.findall(r"(?:[\w-]+\.)+[a-z]{2,}\b", text)) == {"linkedin.example.com"}


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
def test_tools_fixture_has_every_field_that_the_tool_describes(tool):
    fixture = load_fixture(tool.sample.file)
    data = (fixture[tool.sample.variants.default] if tool.sample.variants else fixture)["data"]
    for row in data if isinstance(data, list) else [data]:
        for path in tool.returns:
            parent, _, key = path.rpartition(".")
            assert key in (row[parent] if parent else row)


def test_write_tools_disclose_their_cost_and_their_samples_have_status_not_run():
    writes = [tool for tool in TOOLS if tool.method != "GET"]
    assert [tool.name for tool in writes] == ["run_account_intelligence", "run_person_intelligence"]
    for tool in writes:
        assert "spends credits" in tool.title
        assert "spends credits" in tool.description
        assert (tool.hints.idempotent, tool.hints.open_world) == (False, True)
        run = load_fixture(tool.sample.file)["data"]
        assert (run["id"], run["status"]) == (None, "not_run")
