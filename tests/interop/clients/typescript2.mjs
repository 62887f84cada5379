// Runs a job with the official TypeScript client, 2.x.
import { json } from "node:stream/consumers";
import * as sdk from "@modelcontextprotocol/client";
import { runJob } from "./job.mjs";

console.log(JSON.stringify(await runJob(sdk, await json(process.stdin))));
