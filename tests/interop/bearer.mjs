// Preloaded into the conformance suite, which has no option for a token.
// Requests to GATEWAY_URL's host and port carry GATEWAY_TOKEN; no others do.
import { subscribe } from "node:diagnostics_channel";

const gateway = new URL(process.env.GATEWAY_URL);
const credential = `Bearer ${process.env.GATEWAY_TOKEN}`;

// fetch, and the undici package.
subscribe("undici:request:create", ({ request }) => {
  if (new URL(request.origin).host === gateway.host) request.addHeader("Authorization", credential);
});

// node:http, with which the suite sends headers that fetch would tidy up.
subscribe("http.client.request.created", ({ request }) => {
  if (request.getHeader("Host") === gateway.host) request.setHeader("Authorization", credential);
});
