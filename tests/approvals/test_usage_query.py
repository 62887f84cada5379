"""Dates and groupings as people type them."""

from datetime import UTC, datetime

import pytest

from gateway.approvals.usage_query import UsageQueryError, parse_day_range, parse_group_by

NOW = datetime(2027, 1, 8, 23, 59, tzinfo=UTC).timestamp()  # A Friday.


@pytest.mark.parametrize(
    ("texts", "first_day", "last_day"),
    [
        (["2027-01-05", "2027-1-5", "2027/01/05", "20270105", " 2027.01.05 "], "2027-01-05", "2027-01-05"),
        (["5 Jan", "Jan 5th", "January 5, 2027", "5-jan-2027"], "2027-01-05", "2027-01-05"),
        (["Tuesday", "last tuesday", "tue", "3d", "3 days ago"], "2027-01-05", "2027-01-05"),
        (["2027-01-05T10:00:00Z", "2027-01-04T23:00:00-05:00"], "2027-01-05", "2027-01-05"),
        (["today", "friday"], "2027-01-08", "2027-01-08"),
        (["yesterday"], "2027-01-07", "2027-01-07"),
        (["last friday", "1w"], "2027-01-01", "2027-01-01"),
        (["24 Dec"], "2026-12-24", "2026-12-24"),
        (["2026-12", "december", "Dec 2026", "last month", "last-month"], "2026-12-01", "2026-12-31"),
        (["this month", "2027-01", "jan", "this year"], "2027-01-01", "2027-01-08"),
        (["last 7 days", "past 7d", "past 1 week"], "2027-01-02", "2027-01-08"),
        (["Sept", "sept 2026"], "2026-09-01", "2026-09-30"),
        (["2026", "last year"], "2026-01-01", "2026-12-31"),
        (["last week"], "2026-12-28", "2027-01-03"),
        (["2025-12"], "2025-12-04", "2025-12-31"),
    ],
)
def test_accepted_period(texts, first_day, last_day):
    for text in texts:
        assert list(map(str, parse_day_range(text, text, NOW))) == [first_day, last_day], text


def test_end_of_this_month_is_not_taken_from_last_year():
    assert list(map(str, parse_day_range("1 Jan", "31 Jan", NOW))) == ["2027-01-01", "2027-01-08"]
    assert parse_day_range("", "31 Jan", NOW) == parse_day_range("", "", NOW)


def test_defaults():
    assert list(map(str, parse_day_range("", "", NOW))) == ["2027-01-01", "2027-01-08"]
    assert list(map(str, parse_day_range("", "2026-11-20", NOW))) == ["2026-11-01", "2026-11-20"]
    assert list(map(str, parse_day_range("", "", NOW, default_days=7))) == ["2027-01-02", "2027-01-08"]


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("01/05/2027", "", "day or the month first"),
        ("2026-02-30", "", "'2026-02-30' is not a date"),
        ("99999999999d", "", "is not a date"),
        ("\0", "", "is not a date"),
        ("2027-01-09", "", "future"),
        ("today", "yesterday", "after the last day"),
        ("", "0001-01-01", "400 days"),
    ],
)
def test_refusal_names_the_cause(since, until, cause):
    with pytest.raises(UsageQueryError, match=cause):
        parse_day_range(since, until, NOW)


def test_group_by():
    assert parse_group_by(["Tools,day", "day"]) == ("day", "tool")
    assert parse_group_by([]) == ("connector",)
    with pytest.raises(UsageQueryError, match="'workspace'"):
        parse_group_by(["worksapce"])
