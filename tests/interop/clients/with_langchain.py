"""Lists and calls tools as a LangChain agent does, with no model."""

import asyncio
import json
import sys

from langchain_mcp_adapters.client import MultiServerMCPClient


async def call_tool(tool, arguments):
    message = await tool.ainvoke({"type": "tool_call", "id": "call", "name": tool.name, "args": arguments})
    return message.text


async def main(job):
    connection = {"transport": "streamable_http", "url": job["url"], "headers": job["headers"]}
    tools = {tool.name: tool for tool in await MultiServerMCPClient({"gateway": connection}).get_tools()}
    return {
        "tools": list(tools),
        "texts": [await call_tool(tools[name], arguments) for name, arguments in job["calls"]],
    }


if __name__ == "__main__":
    json.dump(asyncio.run(main(json.load(sys.stdin))), sys.stdout)
