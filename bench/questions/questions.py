"""The questions, each with its answer in plain Python and its two plans. A model wrote all of them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from bench.questions.plans import Plan, Rows, bisect_dates, read_pages, read_since, read_totals

Row = dict[str, Any]
Selector = Callable[[Row], Any]
COMMENT_TYPES = ("KEYWORD_SEARCH_COMMENT", "COMPANY_PAGE_COMMENT")
TYPES = (*COMMENT_TYPES, "KEYWORD_SEARCH_REACTION", "COMPANY_PAGE_REACTION")


@dataclass(frozen=True)
class Answer:
    compute: Callable[[Rows], Any]
    """Computes the answer from the API's rows, with no code of the gateway."""
    read: Callable[[Row], Any]
    """Reads the answer from the query's result, without filtering, sorting or counting."""


@dataclass(frozen=True)
class Question:
    text: str
    answer: Answer
    query: dict[str, Any]
    plan_without_query: Plan
    tool: str = "list_signals"


def count_rows(is_match: Selector) -> Answer:
    return Answer(lambda rows: sum(map(bool, map(is_match, rows))), lambda result: result["total"])


def count_groups(get_key: Selector, is_match: Selector = bool, limit: int | None = None) -> Answer:
    return Answer(
        lambda rows: dict(Counter(map(get_key, filter(is_match, rows))).most_common(limit)),
        lambda result: dict(tuple(group.values()) for group in result["data"]),
    )


def list_ids(is_match: Selector = bool, get_rank: Selector = lambda _: 0, limit: int | None = None) -> Answer:
    return Answer(
        lambda rows: [row["id"] for row in sorted(filter(is_match, rows), key=get_rank)[:limit]],
        lambda result: [row["id"] for row in result["data"]],
    )


def build_where(*conditions: str) -> dict[str, Any]:
    return {
        "where": [dict(zip(("field", "op", "value"), text.split(" ", 2), strict=True)) for text in conditions]
    }


def select(fields: str, limit: int = 100, **arguments: Any) -> dict[str, Any]:
    return {"fields": fields.split(), "limit": limit, **arguments}


def get_company(row: Row) -> str:
    return str(row["person"]["company"])


def get_monday(row: Row) -> str:
    day = date.fromisoformat(row["createdAt"][:10])
    return str(day - timedelta(day.weekday()))


TOTAL_ONLY = select("id", 1)
LEAD = "id strength person.company"

QUESTIONS = [
    Question(
        "The five strongest leads",
        list_ids(get_rank=lambda row: -row["strength"], limit=5),
        select(LEAD, 5, sort=["-strength"]),
        read_pages(LEAD, len, minStrength=10, limit=5),
    ),
    Question(
        "The ten best fits by score",
        list_ids(get_rank=lambda row: -row["icp"]["compositeScore"], limit=10),
        select("id icp.compositeScore", 10, sort=["-icp.compositeScore"]),
        read_pages("id icp.compositeScore"),
    ),
    Question(
        "Anything on Haulmere Labs",
        list_ids(lambda row: get_company(row) == "Haulmere Labs"),
        select(LEAD, **build_where("person.company eq Haulmere Labs")),
        read_pages(LEAD),
    ),
    Question(
        "The latest signal from any Haulmere company",
        list_ids(lambda row: "Haulmere" in get_company(row), limit=1),
        select(LEAD, 1, search="haulmere"),
        read_pages(LEAD, lambda rows: any("Haulmere" in get_company(row) for row in rows), limit=25),
    ),
    Question(
        "December against November",
        count_groups(lambda row: row["createdAt"][:7], lambda row: row["createdAt"] >= "2026-11"),
        build_where("createdAt gte 2026-11") | {"group_by": ["createdAt:month"]},
        bisect_dates("2026-12-01", "2026-11-01"),
    ),
    Question(
        "Signals in each month of the year",
        count_groups(lambda row: row["createdAt"][:7]),
        {"group_by": ["createdAt:month"]},
        bisect_dates(*(f"2026-{month:02}-01" for month in range(12, 0, -1))),
    ),
    Question(
        "Strong signals in each week since November",
        count_groups(get_monday, lambda row: row["strength"] >= 8 and row["createdAt"] >= "2026-11-02"),
        build_where("createdAt gte 2026-11-02") | {"minStrength": 8, "group_by": ["createdAt:week"]},
        read_since("2026-11-02", "strength", minStrength=8),
    ),
    Question(
        "The busiest day of December",
        count_groups(lambda row: row["createdAt"][:10], lambda row: row["createdAt"] >= "2026-12", 1),
        build_where("createdAt eq 2026-12") | {"group_by": ["createdAt:day"], "sort": ["-count"], "limit": 1},
        read_since("2026-12", ""),
    ),
    Question(
        "How many people commented",
        count_rows(lambda row: row["type"] in COMMENT_TYPES),
        build_where("type contains comment") | TOTAL_ONLY,
        read_totals(*({"type": name} for name in COMMENT_TYPES)),
    ),
    Question(
        "Signals by type",
        count_groups(lambda row: row["type"]),
        {"group_by": ["type"]},
        read_totals(*({"type": name} for name in TYPES)),
    ),
    Question(
        "The distribution of strength",
        count_groups(lambda row: row["strength"]),
        {"group_by": ["strength"]},
        read_totals(*({"minStrength": strength} for strength in range(10, 2, -1))),
    ),
    Question(
        "What is new this week",
        list_ids(lambda row: row["createdAt"] >= "2026-12-28"),
        select(LEAD, **build_where("createdAt gte 2026-12-28")),
        read_since("2026-12-28", LEAD, limit=25),
    ),
    Question(
        "The three strongest leads of October",
        list_ids(lambda row: row["createdAt"][:7] == "2026-10", lambda row: -row["strength"], 3),
        select(LEAD, 3, sort=["-strength"], **build_where("createdAt eq 2026-10")),
        read_since("2026-10", LEAD, minStrength=9),
    ),
    Question(
        "The five most engaged companies",
        count_groups(get_company, limit=5),
        {"group_by": ["person.company"], "limit": 5},
        read_pages("person.company"),
    ),
    Question(
        "The three companies with the most hot signals",
        count_groups(get_company, lambda row: row["strength"] >= 9, 3),
        {"minStrength": 9, "group_by": ["person.company"], "limit": 3},
        read_pages("person.company strength", minStrength=9),
    ),
    Question(
        "Where the prospects are",
        count_groups(lambda row: row["person"]["location"]),
        {"group_by": ["person.location"]},
        read_pages("person.location"),
    ),
    Question(
        "Hot leads in Malmo",
        list_ids(lambda row: row["strength"] >= 9 and row["person"]["location"] == "Malmö, Sweden"),
        select("id", minStrength=9, search="malmo"),
        read_pages("id strength person.location", minStrength=9),
    ),
    Question(
        "How many signals are about depot charging",
        count_rows(lambda row: "depot charging" in row["postPreview"]),
        TOTAL_ONLY | {"search": "depot charging"},
        read_pages("postPreview"),
    ),
    Question(
        "Fleet directors with a strength of 10",
        list_ids(lambda row: row["strength"] == 10 and "Fleet Director" in row["whyItMatters"]),
        select("id", minStrength=10, **build_where("whyItMatters contains fleet director")),
        read_pages("id strength whyItMatters", minStrength=10),
    ),
    Question(
        "How many weak signals have a score of 90 or more",
        count_rows(lambda row: row["strength"] <= 4 and row["icp"]["compositeScore"] >= 90),
        build_where("strength lte 4", "icp.compositeScore gte 90") | TOTAL_ONLY,
        read_pages("strength icp.compositeScore"),
    ),
    Question(
        "The first signal from Tarmacle Group",
        list_ids(lambda row: get_company(row) == "Tarmacle Group", lambda row: row["createdAt"], 1),
        select("id createdAt", 1, sort=["createdAt"], **build_where("person.company eq Tarmacle Group")),
        read_pages(
            "id createdAt person.company",
            lambda rows: any(get_company(row) == "Tarmacle Group" for row in rows),
            offset=1800,
        ),
    ),
    Question(
        "The three most relevant watched posts",
        list_ids(get_rank=lambda row: -row["relevanceScore"], limit=3),
        select("id preview", 3, sort=["-relevanceScore"]),
        read_pages("id preview relevanceScore", tool="get_watchlist"),
        "get_watchlist",
    ),
    Question(
        "Sources by the number of posts",
        list_ids(get_rank=lambda row: -row["totalPosts"]),
        {"fields": ["id", "totalPosts"], "sort": ["-totalPosts"]},
        read_pages("id totalPosts", tool="list_sources"),
        "list_sources",
    ),
]
