async def get_call_outcome(gateway, token):
    """Return the live profile's id, which identifies its workspace, or "sample", or the HTTP status."""
    response = await gateway.create_client_with_token(token).send_tool_call("get_icp")
    if response.status != 200:
        return response.status
    content = response.result["structuredContent"]
    return content["data"]["id"] if content["mode"] == "live" else content["mode"]
