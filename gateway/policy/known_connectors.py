"""connectors.yaml, and the ids of the callers that no policy entry matches. Neither affects a decision."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from gateway.auth.caller import Identity
from gateway.common.document import Document, parse_text_scalar
from gateway.common.errors import ConfigError
from gateway.common.model import Model, NullAsEmpty, OneOrMany, Text, validate_model, validate_not_empty
from gateway.policy.connector_ids import KNOWN_PREFIX, derive_client_connector_id, derive_uri_connector_id
from gateway.policy.fields import ConnectorId, FormatVersion, RedirectUri
from gateway.policy.index import SelectorIndex
from gateway.policy.redirects import find_ineligibility_reason, is_literal_uri
from gateway.policy.selector import ClientSelector


class KnownConnector(Model):
    id: ConnectorId
    """The id that an approval gives it in the policy."""
    name: Text
    redirect_uris: Annotated[OneOrMany[RedirectUri], AfterValidator(validate_not_empty)]
    """A registration must have no others. * is one path segment, and a loopback URI has any port."""

    @cached_property
    def selector(self) -> ClientSelector:
        return ClientSelector.from_redirect_uris(self.redirect_uris)


class KnownConnectorsFile(Model):
    version: FormatVersion
    connectors: Annotated[tuple[KnownConnector, ...], NullAsEmpty] = ()
    """If a registration fits several, it is listed under the first."""


class KnownConnectors:
    def __init__(self, connectors: Sequence[KnownConnector] = ()) -> None:
        self.by_id = {KNOWN_PREFIX + connector.id: connector for connector in connectors}
        self._products = list(self.by_id.values())
        selectors = [connector.selector for connector in self._products]
        self._index = SelectorIndex(selectors, range(len(selectors)))
        self._identify_uris_cached = lru_cache(4096)(self._identify_uris)

    def identify_unlisted(self, identity: Identity) -> str:
        """Return the id of a caller that no entry matches. One approval covers all that share an id."""
        registration, connector_id = identity.registration, None
        if registration and identity.kind == "user" and not find_ineligibility_reason(registration):
            connector_id = self._identify_uris_cached(registration.redirect_uris)
        return connector_id or derive_client_connector_id(identity.client_id)

    def find_product(self, selector: ClientSelector) -> KnownConnector | None:
        """Return the first product that has all the redirect URIs of `selector`."""
        indexes = (
            self._index.find_covering_approvals(selector.values) if selector.kind == "redirect_uris" else ()
        )
        return self._products[min(indexes)] if indexes else None

    def _identify_uris(self, uris: tuple[str, ...]) -> str | None:
        if not all(map(is_literal_uri, uris)):
            return None
        product = self.find_product(ClientSelector.from_redirect_uris(uris))
        return KNOWN_PREFIX + product.id if product else derive_uri_connector_id(uris)


def read_known_connectors(path: Path, content: bytes) -> KnownConnectors:
    """Parse and validate `content`. Raises ConfigError."""
    document = Document(path, content, parse_text_scalar)
    file = validate_model(KnownConnectorsFile, document, document.data)
    ids = [connector.id for connector in file.connectors] if file else []
    for index, connector_id in enumerate(ids):
        if connector_id in ids[:index]:
            document.report_problem(["connectors", index, "id"], f"{connector_id!r} is listed twice.")
    if file is None or document.problems:
        raise ConfigError(*document.problems)
    return KnownConnectors(file.connectors)
