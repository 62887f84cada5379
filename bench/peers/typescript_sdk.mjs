// The official TypeScript SDK: stateless, JSON replies, a pooled undici client, cached token checks and no logs.
import { createServer } from 'node:http';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { Pool } from 'undici';
import * as z from 'zod';

const [, , port, apiUrl, issuer, audience] = process.argv;
const api = new Pool(apiUrl);
const keySet = createRemoteJWKSet(new URL('/jwks.json', issuer));
const tool = { inputSchema: z.object({ limit: z.number().int().min(1).max(10_000).optional() }) };
const knownHeaders = new Set();

async function callApi({ limit }) {
  const { body } = await api.request({ path: `/api/v1/signals?limit=${limit}`, method: 'GET' });
  const { _meta, ...result } = await body.json();
  result.mode = _meta.mode;
  return { structuredContent: result, content: [{ type: 'text', text: JSON.stringify(result) }] };
}

// The SDK serves each stateless request with a server of its own.
function newServer() {
  const server = new McpServer({ name: 'typescript-sdk', version: '1' });
  server.registerTool('list_signals', tool, callApi);
  return server;
}

const serveMcp = toNodeHandler(createMcpHandler(newServer, { responseMode: 'json' }));

createServer(async (request, response) => {
  const { authorization = '' } = request.headers;
  if (!knownHeaders.has(authorization)) {
    try {
      await jwtVerify(authorization.replace('Bearer ', ''), keySet, { audience, issuer });
    } catch {
      response.writeHead(401).end();
      return;
    }
    knownHeaders.add(authorization);
  }
  serveMcp(request, response);
}).listen(Number(port), '127.0.0.1');
