"""Lists and calls tools as an agent of the OpenAI Agents SDK does, with no model."""

import asyncio
import json
import sys

from agents import Agent, RunContextWrapper
from agents.mcp import MCPServerStreamableHttp
from agents.tool_context import ToolContext


async def call_tool(tool, arguments):
    arguments_json = json.dumps(arguments)
    context = ToolContext(None, tool_name=tool.name, tool_call_id="call", tool_arguments=arguments_json)
    output = await tool.on_invoke_tool(context, arguments_json)
    return output if isinstance(output, str) else output["text"]


async def main(job):
    connection = {"url": job["url"], "headers": job["headers"], "timeout": 30}
    async with MCPServerStreamableHttp(connection, client_session_timeout_seconds=30) as server:
        agent = Agent("interop", mcp_servers=[server])
        tools = {tool.name: tool for tool in await agent.get_all_tools(RunContextWrapper(None))}
        return {
            "tools": list(tools),
            "texts": [await call_tool(tools[name], arguments) for name, arguments in job["calls"]],
        }


if __name__ == "__main__":
    json.dump(asyncio.run(main(json.load(sys.stdin))), sys.stdout)
