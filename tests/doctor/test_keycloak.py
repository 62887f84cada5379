"""The `keycloak` step."""

import pytest

from tests.doctor.helpers import DISCOVERY_PATH, create_json_handler, run_doctor


@pytest.mark.parametrize(("status", "problems"), [(401, [("keycloak", "warn")]), (403, []), (404, [])])
async def test_reachable_native_registration_endpoint_warns(gateway, issuer, session, status, problems):
    metadata = await (await session.get(issuer.url + DISCOVERY_PATH)).json()
    endpoint = f"{issuer.url}/clients-registrations/openid-connect"
    issuer.handlers[DISCOVERY_PATH] = create_json_handler(metadata | {"registration_endpoint": endpoint})
    issuer.handlers["/clients-registrations/default/doctor-probe"] = create_json_handler(status=status)
    report = await run_doctor(gateway)
    assert (report.problems, bool(report["keycloak"])) == (problems, True)
