"""Compares each application with its connector's redirect hosts, and with the other applications.

Any user of a connector can apply in its name. Only `proven_hosts` is verified: `form` is untrusted input.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal

from yarl import URL

from gateway.approvals.connector_row import ConnectorRow
from gateway.approvals.evidence import find_imitated_name
from gateway.approvals.formatters import format_timestamp
from gateway.policy.engine import Policy
from gateway.policy.redirects import get_uri_host, is_native_uri
from gateway.state.applications.records import Application, ApplicationHeader

SHORT_ID_LENGTH = 12
REVISION_SEPARATOR = "@"

Verification = Literal["verified", "partly_verified", "unverified"]
VERIFICATION_LABELS: dict[Verification, str] = {
    "verified": "Domain proven",
    "partly_verified": "Some domains proven",
    "unverified": "Unverified",
}


def get_revision(header: ApplicationHeader) -> str:
    """Return the short id and a digest that changes on each amendment, which resets `expires_at`."""
    digest = sha256(ascii((header.id, header.expires_at)).encode()).hexdigest()[:8]
    return f"{header.id[:SHORT_ID_LENGTH]}{REVISION_SEPARATOR}{digest}"


@dataclass(frozen=True)
class ApplicationReview:
    application: Application
    connector: str
    """The connector's current id."""
    proven_hosts: dict[str, float]
    """The time of the DNS proof, for those of the connector's hosts that have one."""
    unproven_hosts: list[str]
    warnings: list[str]

    @property
    def short_id(self) -> str:
        return self.application.id[:SHORT_ID_LENGTH]

    @property
    def revision(self) -> str:
        return get_revision(self.application.header)

    @property
    def verification(self) -> Verification:
        if not self.proven_hosts:
            return "unverified"
        return "partly_verified" if self.unproven_hosts else "verified"

    def format_claims(self) -> dict[str, str]:
        """Return the applicant's text, by label."""
        form = self.application.form
        claims = {
            "Name": form.name,
            "Contact": "(deleted)" if form.contact is None else form.contact,
            "Homepage": form.homepage,
            "Privacy policy": form.privacy_policy,
            "Scopes": ", ".join(form.scopes),
            "Purpose": form.purpose,
        }
        return {label: text for label, text in claims.items() if text}

    def to_json(self) -> dict[str, Any]:
        application, request = self.application, self.application.change_request
        return {
            "id": application.id,
            "revision": self.revision,
            "connector": self.connector,
            "status": application.status,
            "submitted_at": format_timestamp(application.submitted_at),
            "updated_at": format_timestamp(application.updated_at),
            "verification": self.verification,
            "proven_hosts": {host: format_timestamp(at) for host, at in self.proven_hosts.items()},
            "unproven_hosts": self.unproven_hosts,
            "unverified": {key: getattr(application.form, key) for key in application.form.__struct_fields__},
            "flags": self.warnings,
            "change_request": request
            and {"message": request.message, "by": request.by, "at": format_timestamp(request.at)},
        }


def review_applications(
    policy: Policy, row: ConnectorRow, applications: Sequence[Application]
) -> list[ApplicationReview]:
    """Return a review of each of the row's `applications`: the most proven first, then the oldest."""
    # The row's hosts may have changed since an application was submitted.
    hosts = list(dict.fromkeys(get_uri_host(uri) for uri in row.redirect_uris if not is_native_uri(uri)))
    reviews = []
    for application in applications:
        proven_hosts = {host: at for host, at in application.proven_hosts.items() if host in hosts}
        unproven_hosts = [host for host in hosts if application.hosts and host not in proven_hosts]
        warnings = list(_iterate_claim_warnings(policy, row, application, hosts))
        reviews.append(ApplicationReview(application, row.id, proven_hosts, unproven_hosts, warnings))
    reviews.sort(key=lambda each: (-len(each.proven_hosts), each.application.submitted_at))
    for review in reviews:
        review.warnings[:0] = _iterate_comparison_warnings(review, reviews)
    return reviews


def select_default_review(
    row: ConnectorRow, reviews: Sequence[ApplicationReview]
) -> ApplicationReview | None:
    """Return the only verified application, or else the only one. It never replaces an approver's scopes."""
    if not row.has_undecided_scopes:
        return None
    candidates = [review for review in reviews if review.verification == "verified"] or reviews
    return candidates[0] if len(candidates) == 1 else None


def _iterate_comparison_warnings(
    review: ApplicationReview, reviews: Sequence[ApplicationReview]
) -> Iterator[str]:
    if reviews[0].proven_hosts and not review.proven_hosts:
        hosts = ", ".join(reviews[0].proven_hosts)
        yield f"Application {reviews[0].short_id} has proven {hosts}, and this one has not."
    user = review.application.requester.user
    if ids := [
        each.short_id for each in reviews if each is not review and each.application.requester.user == user
    ]:
        yield f"The same user's link was used for {', '.join(ids)}."


def _iterate_claim_warnings(
    policy: Policy, row: ConnectorRow, application: Application, hosts: Sequence[str]
) -> Iterator[str]:
    form = application.form
    if (name := find_imitated_name(policy, form.name)) and name != row.name:
        yield f"Its name resembles that of another connector, {name!r}."
    urls_by_label = {
        "contact": form.contact and f"//{form.contact.rpartition('@')[2]}",
        "homepage": form.homepage,
        "privacy policy": form.privacy_policy,
    }
    mismatches = [
        f"{label} at {domain}"
        for label, url in urls_by_label.items()
        if url and hosts and not _is_related_domain(domain := _parse_ascii_host(url), hosts)
    ]
    if mismatches:
        yield f"Not at the connector's domain: {', '.join(mismatches)}."


def _parse_ascii_host(url: str) -> str:
    """Return the host in Punycode, which exposes a homoglyph."""
    try:
        return URL(url).raw_host or "no host"
    except ValueError:
        return "an invalid host"


def _is_related_domain(domain: str, hosts: Sequence[str]) -> bool:
    """Return whether `domain`, without `www.`, is one of `hosts`, or a parent or a subdomain of one."""
    suffix = f".{domain.removeprefix('www.')}"
    return any(f".{host}".endswith(suffix) or suffix.endswith(f".{host}") for host in hosts)
