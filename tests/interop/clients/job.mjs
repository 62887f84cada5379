// Runs a job with either generation of the official TypeScript client, in Node or in a browser.

function createAuthProvider({ user, state = true, redirect_uri: redirectUrl = "http://127.0.0.1/callback" }) {
  const storage = {};
  return {
    storage,
    redirectUrl,
    clientMetadata: {
      client_name: "TypeScript",
      redirect_uris: [redirectUrl],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "none",
    },
    state: state ? () => crypto.randomUUID() : undefined,
    clientInformation: () => storage.client,
    saveClientInformation: (client) => void (storage.client = client),
    tokens: () => storage.tokens,
    saveTokens: (tokens) => void (storage.tokens = tokens),
    codeVerifier: () => storage.verifier,
    saveCodeVerifier: (verifier) => void (storage.verifier = verifier),
    discoveryState: () => storage.discovery,
    saveDiscoveryState: (discovery) => void (storage.discovery = discovery),
    async redirectToAuthorization(url) {
      const callback = await fetch(user, { method: "POST", body: url.href });
      storage.callbackParams = new URL(await callback.text()).searchParams;
    },
  };
}

export async function runJob({ Client, StreamableHTTPClientTransport }, job) {
  const authProvider = job.token ? undefined : createAuthProvider(job);
  const headers = job.token ? { Authorization: `Bearer ${job.token}` } : {};
  const createTransport = () =>
    new StreamableHTTPClientTransport(new URL(job.url), { authProvider, requestInit: { headers } });
  const createClient = () =>
    new Client({ name: "interop", version: "1" }, { versionNegotiation: { mode: job.mode } });

  if (authProvider) {
    // The first attempt ends once the 401 has sent the user to the issuer.
    const first = createTransport();
    await createClient().connect(first).catch((error) => {
      if (!authProvider.storage.callbackParams) throw error;
    });
    const { callbackParams } = authProvider.storage;
    if (callbackParams.has("error")) throw new Error(`Refused: ${callbackParams}`);
    await first.finishAuth(callbackParams.get("code"), callbackParams.get("iss") ?? undefined);
  }

  const [client, transport] = [createClient(), createTransport()];
  await client.connect(transport);
  const pages = [await client.listTools()];
  while (pages.at(-1).nextCursor) pages.push(await client.listTools({ cursor: pages.at(-1).nextCursor }));
  const first_token = authProvider?.storage.tokens.access_token;
  // These clients refresh when a token gets 401.
  if (job.refresh) authProvider.storage.tokens.access_token = "expired";
  const results = [];
  for (const [name, args] of job.calls) results.push(await client.callTool({ name, arguments: args }));
  const revision = transport.protocolVersion;
  await client.close();
  const token = job.token ?? authProvider.storage.tokens.access_token;
  return { revision, tools: pages.flatMap((page) => page.tools), results, token, first_token };
}
