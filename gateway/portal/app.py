"""Adds the portal's endpoints to the main listener."""

from gateway.portal.application_routes import ApplicationRoutes
from gateway.portal.registration import RegistrationEndpoint
from gateway.server.app import Gateway


def mount_portal(gateway: Gateway) -> None:
    gateway.handlers["applications"] = ApplicationRoutes(gateway.services).handle
    gateway.handlers["registration"] = RegistrationEndpoint(gateway.services).handle
