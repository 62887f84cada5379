// Runs a job with the official TypeScript client, 1.x.
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { runJob } from "./job.mjs";

const sdk = { Client, StreamableHTTPClientTransport };
console.log(JSON.stringify(await runJob(sdk, await json(process.stdin))));
