"""Print the demo's instructions. Each result in the table comes from a real request made at startup."""

import json
import sysconfig
from shlex import quote

import aiohttp
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gateway.admin.console.sessions import LINK_TTL_SECONDS, create_sign_in_link
from gateway.common.jsontext import get_by_path
from gateway.demo.environment import CALLERS, DemoEnvironment

_TOOL_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "list_signals", "arguments": {"limit": 1}},
}
_MODE_COLOURS = {"live": "green", "sample": "yellow"}


async def print_instructions(environment: DemoEnvironment, console: Console) -> None:
    table = await _build_results_table(environment)

    def print_section(heading: str, *lines: str) -> None:
        console.print(f"\n{heading}", style="bold")
        for line in lines:
            console.print(f"  {line}", soft_wrap=True)  # If Rich wrapped a command, it could not be pasted.

    body = json.dumps(_TOOL_CALL).replace(' "params"', '\n         "params"')  # To fit 80 columns.
    print_section(
        f"SignalRaven gateway at {environment.url}",
        f"It also guards the REST API at {environment.rest_url}",
        "The issuer, DNS, the API and its two workspaces, Alder and Birch, are mocks.",
    )
    print_section("Each caller asks for one signal, both ways")
    console.print(table)
    print_section(
        "1. Call as Claude's first user, from another terminal. It gets samples.",
        f"TOKEN=$(cat {quote(str(environment.get_token_path('claude-1')))})",
        f"curl {environment.url} -w '\\n' -H \"Authorization: Bearer $TOKEN\" \\",
        "  -H 'Content-Type: application/json' \\",
        f"  -d '{body}'",
    )
    print_section(
        "2. Approve Claude, and call again. The lookalike still gets samples.",
        f"PATH={quote(sysconfig.get_path('scripts'))}:$PATH",
        f"cd {quote(str(environment.directory))}",
        "signalraven-gateway clients approve claude",
        "signalraven-gateway clients approve claude-code --native",
    )
    print_section(
        "3. Apply as Acme's developer, at the link in its sample result.",
        await _fetch_apply_url(environment, "acme"),
        "To prove the domain, publish the value that the next page shows:",
        "echo '_signalraven-verify.acme.example VALUE' >> dns.txt",
    )
    print_section(
        "4. Review it in the console: ask for changes, then approve the amendment.",
        f"Open {create_sign_in_link(environment.console_url, environment.admin_token)}",
        f"The link works once, for {LINK_TTL_SECONDS // 60} minutes. The token is {environment.admin_token}",
        "Or run: signalraven-gateway clients applications",
    )
    print_section(
        "5. Use the admin API. This turns Claude off for the workspace Alder.",
        f"API_TOKEN=$(cat {quote(str(environment.get_token_path('admin-api')))})",
        "curl -X PUT -w '\\n' -H \"Authorization: Bearer $API_TOKEN\" \\",
        f"  {environment.console_url}api/v1/workspaces/ws_alder/denials/known:claude",
    )
    print_section(
        "6. Connect Claude Code or the MCP Inspector. They sign in through your browser.",
        f"claude mcp add --transport http signalraven-demo {environment.url}",
        "npx @modelcontextprotocol/inspector --transport http \\",
        f"  --server-url {environment.url}",
    )
    console.print("\nThe log follows. Ctrl-C stops the demo and removes its files.\n", style="dim")


async def _fetch_apply_url(environment: DemoEnvironment, caller_name: str) -> str:
    headers = {"Authorization": f"Bearer {environment.get_token_path(caller_name).read_text()}"}
    async with aiohttp.request("POST", environment.url, json=_TOOL_CALL, headers=headers) as response:
        url = get_by_path(await response.json(), "result.structuredContent.cta.url")
    return str(url or "The call of list_signals failed, so there is no link.")


async def _build_results_table(environment: DemoEnvironment) -> Table:
    table = Table("Caller", "At /mcp", "At the REST API", box=None, header_style="dim", padding=(0, 0, 0, 2))
    tokens = {caller.label: environment.get_token_path(caller.name).read_text() for caller in CALLERS}
    async with aiohttp.ClientSession() as session:
        for label, token in (tokens | {"No token": ""}).items():
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            async with (
                session.post(environment.url, json=_TOOL_CALL, headers=headers) as mcp_response,
                session.get(f"{environment.rest_url}/signals?limit=1", headers=headers) as rest_response,
            ):
                table.add_row(
                    label, await _summarize_response(mcp_response), await _summarize_response(rest_response)
                )
    return table


async def _summarize_response(response: aiohttp.ClientResponse) -> Text:
    """Return the mode and the first row's company, or the HTTP status and the error reason."""
    match body := await response.json():
        case {"error": str(reason)}:
            outcome, detail = str(response.status), reason
        case {"result": {"structuredContent": {"mode": outcome, "data": [{"person": {"company": detail}}]}}}:
            pass
        case {"_meta": {"mode": outcome}, "data": [{"person": {"company": detail}}]}:
            pass
        case _:  # The checkout's tools or samples were edited.
            outcome, detail = "error", json.dumps(body)[:200]
    return Text.assemble((outcome, f"bold {_MODE_COLOURS.get(outcome, 'red')}"), " ", detail)
