// oidc-provider on loopback, as the console's identity provider. Only "dana" is an approver.
// node provider.mjs PORT REDIRECT_URI
import Provider from "oidc-provider";

const [port, redirectUri] = process.argv.slice(2);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "console", client_secret: "console-secret", redirect_uris: [redirectUri] }],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_context, sub) => ({
    accountId: sub,
    claims: () => ({
      sub,
      email: `${sub}@example.com`,
      email_verified: true,
      groups: sub === "dana" ? ["approvers"] : ["staff"],
    }),
  }),
});

provider.listen(Number(port), "127.0.0.1");
