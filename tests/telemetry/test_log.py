"""The request id in the log, and the data that the log must not contain."""

import json


async def test_response_api_request_and_audit_line_share_one_request_id(gateway, api):
    responses = [
        await gateway.create_client(client).send_tool_call("get_icp")
        for client in ("approved", "approved", "denied")
    ]

    request_ids = [response.headers["X-Request-Id"] for response in responses]
    assert len(set(request_ids)) == 3
    assert [request.headers["X-Request-Id"] for request in api.requests] == request_ids[:2]
    assert [line["request_id"] for line in gateway.read_audit_log()] == request_ids


async def test_log_contains_no_token_argument_query_or_data(gateway, api):
    client = gateway.create_client("approved")
    client.url += "?sensitive=sensitive"
    api.set_response({"data": ["sensitive"]})
    await client.call_tool("list_signals", type="sensitive")
    api.set_response({"error": "sensitive"}, 422)
    await client.call_tool_expecting_error("list_signals", type="sensitive")

    text = json.dumps(gateway.read_log())
    assert len(gateway.read_audit_log()) == 2
    assert ("sensitive" in text, client.token[-20:] in text) == (False, False)
