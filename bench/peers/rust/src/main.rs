//! The official Rust SDK's plain handler on hyper: stateless, JSON replies, one thread, a pooled client, cached
//! token checks, mimalloc, link-time optimization and no logs.

use std::collections::HashSet;
use std::convert::Infallible;
use std::error::Error;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use rmcp::model::*;
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, ServerHandler};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Signals {
    client: Client<HttpConnector, Empty<Bytes>>,
    api_url: String,
}

impl Signals {
    async fn get(&self, url: String) -> Result<Value, Box<dyn Error + Send + Sync>> {
        let body = self.client.get(url.parse()?).await?.collect().await?.to_bytes();
        Ok(serde_json::from_slice(&body)?)
    }
}

impl ServerHandler for Signals {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let limit = json!({"type": "integer", "minimum": 1, "maximum": 10_000});
        let schema = object(json!({"type": "object", "properties": {"limit": limit}}));
        Ok(ListToolsResult::with_all_items(vec![Tool::new("list_signals", "", schema)]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let limit = call.arguments.and_then(|arguments| arguments.get("limit")?.as_u64());
        let Some(limit @ 1..=10_000) = limit else {
            return Err(ErrorData::invalid_params("limit is from 1 to 10000", None));
        };
        let fetched = self.get(format!("{}/api/v1/signals?limit={limit}", self.api_url)).await;
        let mut body = fetched.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        if let Some(mut meta) = body.as_object_mut().and_then(|members| members.remove("_meta")) {
            body["mode"] = meta["mode"].take();
        }
        // CallToolResult::structured would write the text through Display, which is slower.
        let text = serde_json::to_string(&body).unwrap_or_default();
        let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
        result.structured_content = Some(body);
        Ok(result.into())
    }
}

struct Tokens {
    key: DecodingKey,
    rules: Validation,
    known: Mutex<HashSet<String>>,
}

impl Tokens {
    fn accept(&self, request: &Request<Incoming>) -> bool {
        let header = request.headers().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.unwrap_or_default().trim_start_matches("Bearer ");
        let mut known = self.known.lock().unwrap();
        known.contains(token)
            || jsonwebtoken::decode::<Value>(token, &self.key, &self.rules).is_ok() && known.insert(token.into())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, port, api_url, issuer, audience] = arguments.as_slice() else {
        return Err("usage: rust-sdk PORT API_URL ISSUER_URL AUDIENCE".into());
    };
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let signals = Arc::new(Signals { client, api_url: api_url.clone() });

    let published = signals.get(format!("{issuer}/jwks.json")).await?["keys"][0].take();
    let mut rules = Validation::new(Algorithm::RS256);
    rules.set_issuer(&[issuer]);
    rules.set_audience(&[audience]);
    let key = DecodingKey::from_jwk(&serde_json::from_value(published)?)?;
    let tokens = Arc::new(Tokens { key, rules, known: Mutex::default() });

    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let sessions = Arc::new(NeverSessionManager::default());
    let mcp = Arc::new(StreamableHttpService::new(move || Ok(signals.clone()), sessions, config));
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (tokens, mcp) = (tokens.clone(), mcp.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let (accepted, mcp) = (tokens.accept(&request), mcp.clone());
            async move {
                Ok::<_, Infallible>(match accepted {
                    true => mcp.handle(request).await,
                    false => Response::builder().status(401).body(Empty::new().boxed()).unwrap(),
                })
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
