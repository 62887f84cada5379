// Bundled for a web page, which can then run a job with the official TypeScript client, 2.x.
import * as sdk from "@modelcontextprotocol/client";
import { runJob } from "./job.mjs";

globalThis.runJob = (job) => runJob(sdk, job);
