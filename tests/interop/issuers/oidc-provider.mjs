// oidc-provider on loopback, with open registration and a login page that takes any name.
// node oidc-provider.mjs PORT jwt|opaque
import Provider from "oidc-provider";

const [port, accessTokenFormat] = process.argv.slice(2);
const scopes = ["read:icp", "read:signals", "read:sources", "read:watchlist"];

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "gateway", client_secret: "gateway-secret", grant_types: [], response_types: [] },
  ],
  scopes: ["openid", "offline_access", ...scopes],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: true },
    introspection: { enabled: true, allowedPolicy: (_context, client) => client.clientId === "gateway" },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({ audience, accessTokenFormat, scope: scopes.join(" ") }),
    },
  },
  // The user "alder" belongs to ws_alder. A machine token has no user, and so no workspace.
  extraTokenClaims: (_context, token) => token.accountId && { workspace: `ws_${token.accountId}` },
});

provider.listen(Number(port), "127.0.0.1");
