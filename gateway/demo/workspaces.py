"""The mock API's two workspaces. Every id contains its workspace's name, so that leaks are detectable."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

Row = dict[str, Any]

_LINKEDIN_URL = "https://linkedin.example.net"
_TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
_PERIOD_DAYS = {"7": 7, "30": 30, "all": 365}
_COMPANY_SUFFIXES = ("Works", "Group", "Labs", "Partners", "Systems", "Holdings", "Collective")
_LOCATIONS = ("Denver, CO", "Bristol, UK", "Malmö, Sweden", "Montréal, Canada", None)


@dataclass(frozen=True)
class WorkspaceTemplate:
    """The values from which a workspace's rows are generated."""

    name: str
    product: str
    industry: str
    signals: int
    topics: tuple[str, ...]
    titles: tuple[str, ...]
    prospects: tuple[str, ...]


WORKSPACES = {
    "ws_alder": WorkspaceTemplate(
        name="Alder",
        product="fleet maintenance software",
        industry="Transport",
        signals=128,
        topics=("vehicle downtime", "parts inventory", "driver inspections", "depot charging"),
        titles=("Fleet Director", "Workshop Manager", "VP Operations"),
        prospects=("Axlewick", "Haulmere", "Cargoberry", "Tarmacle", "Vanterlope"),
    ),
    "ws_birch": WorkspaceTemplate(
        name="Birch",
        product="clinic scheduling software",
        industry="Healthcare",
        signals=144,
        topics=("missed appointments", "shift planning", "referral backlogs", "patient intake"),
        titles=("Practice Manager", "Head of Nursing", "Clinical Director"),
        prospects=("Mendlewood", "Pulsewillow", "Salvebrook", "Tonicvale", "Wellowby"),
    ),
}


def _format_time_before_today(hours: int) -> str:
    return f"{_TODAY - timedelta(hours=hours):%Y-%m-%dT%H:%M:%S}.000Z"


class Workspace:
    """One workspace's rows, newest first. Signal or post `index` belongs to source `index % len(topics)`."""

    def __init__(self, template: WorkspaceTemplate) -> None:
        self._template = template
        self._slug = template.name.lower()
        self.posts = [self._build_post(index) for index in range(32)]
        self.signals = [self._build_signal(index) for index in range(template.signals)]
        self.sources = {
            period: [self._build_source(index, days) for index in range(len(template.topics))]
            for period, days in _PERIOD_DAYS.items()
        }
        self.icp: Row = {
            "id": f"icp_{self._slug}",
            "minEmployees": 100,
            "maxEmployees": 5000,
            "targetIndustries": [template.industry],
            "targetTitles": template.titles,
            "targetPersonas": ["Operations leader"],
            "targetSeniority": ["VP", "Director", "Manager"],
            "additionalContext": f"{template.name} sells {template.product}.",
        }

    def _build_post(self, index: int) -> Row:
        source_index = index % len(self._template.topics)
        topic = self._template.topics[source_index]
        return {
            "id": f"post_{self._slug}_{index + 1:03}",
            "sourceId": f"src_{self._slug}_{source_index + 1}",
            "url": f"{_LINKEDIN_URL}/posts/{self._slug}-{index + 1}",
            "author": f"@{self._template.industry.lower()}-notes-{index % 5 + 1}",
            "preview": f"We have tried {index + 2} ways to get on top of {topic}. Any tips?",
            "relevanceScore": 10 - index % 6,
            "lifecycleStatus": "active",
            "createdAt": _format_time_before_today(40 * index + 30),
        }

    def _build_signal(self, index: int) -> Row:
        template = self._template
        topic, title = (
            template.topics[index % len(template.topics)],
            template.titles[index % len(template.titles)],
        )
        prospect = template.prospects[index % len(template.prospects)]
        company = f"{prospect} {_COMPANY_SUFFIXES[index % len(_COMPANY_SUFFIXES)]}"
        strength = 10 - index * 3 % 8
        return {
            "id": f"sig_{self._slug}_{index + 1:03}",
            "type": "COMPANY_PAGE_REACTION" if index % 2 else "KEYWORD_SEARCH_COMMENT",
            "strength": strength,
            "person": {
                "company": company,
                "linkedinUrl": f"{_LINKEDIN_URL}/in/{self._slug}-prospect-{index + 1}",
                "location": _LOCATIONS[index // 2 % len(_LOCATIONS)],
            },
            "icp": {
                "fit": "high" if strength >= 7 else "medium",
                "compositeScore": 45 + strength * 5,
                "persona": "Operations leader",
            },
            "whyItMatters": f"The {title} at {company} joined a thread on {topic}, "
            f"which {template.name}'s {template.product} is made for.",
            "suggestedOpener": f"I saw the thread on {topic}. How does {company} handle that today?",
            "talkingPoints": [f"The cost of {topic}", f"Results in {template.industry.lower()}", "A pilot"],
            "postPreview": self.posts[index % len(self.posts)]["preview"],
            "createdAt": _format_time_before_today(9 * index),
        }

    def _build_source(self, index: int, days: int) -> Row:
        topics, since = self._template.topics, _format_time_before_today(24 * days)
        strengths = [
            row["strength"] for row in self.signals[index :: len(topics)] if row["createdAt"] > since
        ]
        post_count = sum(row["createdAt"] > since for row in self.posts[index :: len(topics)])
        return {
            "id": f"src_{self._slug}_{index + 1}",
            "type": "company_page" if index % 2 else "keyword_search",
            "linkedinUrl": f"{_LINKEDIN_URL}/sources/{self._slug}-{index + 1}",
            "displayName": topics[index],
            "isActive": True,
            "strengthScore": round(sum(strengths) / len(strengths), 1),
            "signalCount": len(strengths),
            "totalPosts": post_count * (6 + index),
            "qualifiedPosts": post_count,
            "createdAt": _format_time_before_today(24 * 60),
        }
