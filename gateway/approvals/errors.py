"""The exceptions with which a change is rejected."""

from collections.abc import Iterable, Mapping


class EditError(Exception):
    """The policy file was not changed. `details` are the problems."""

    def __init__(self, message: str, details: Iterable[object] = ()) -> None:
        super().__init__(message)
        self.details = [str(detail) for detail in details]


class UnknownConnectorError(EditError):
    """No connector has or had the id."""


class UnknownApplicationError(EditError):
    """No application has the given id. It may have been withdrawn or deleted, or have expired."""

    def __init__(self, reference: str) -> None:
        super().__init__(f"Nothing was changed, because there is no application {reference}.")


class StoreUnavailableError(EditError):
    """The change cannot be planned without the state store. It can be tried again."""


class LimitError(EditError):
    """The store already has the maximum number of such records."""


class PolicyBusyError(EditError):
    """Another edit of the policy file is in progress. The same change can be tried again."""


class PolicyTestError(EditError):
    """A policy test for a selected client would fail after the change."""


class NativeUriError(EditError):
    """An approval lists a loopback URI or a private scheme, and lacks the `native` term."""


class ScopesRequiredError(EditError):
    """A connector has an application, and its approval neither names one nor sets or lifts `scopes`."""


class StaleChangeError(EditError):
    """The connector has been changed since the page was rendered. `details` describe that change."""


class ReadOnlyError(EditError):
    """The change is valid, but must be made in the checkout that the file comes from."""

    def __init__(self, message: str, command: str, patch: str) -> None:
        super().__init__(message)
        self.command, self.patch = command, patch


class AmbiguousReferenceError(EditError):
    """The approver's text fits several connectors. `details` has a line for each."""


class OtherConnectorsError(EditError):
    """The change would alter the access of connectors that were not named."""

    def __init__(self, effects_by_id: Mapping[str, str]) -> None:
        super().__init__(
            "Nothing was changed, because this would change the access of other connectors:",
            effects_by_id.values(),
        )
        self.effects_by_id = effects_by_id
