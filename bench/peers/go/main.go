// The official Go SDK's low-level tool handler: stateless, JSON replies, a pooled fasthttp client, cached token
// checks, rows that are never decoded, a lazy garbage collector and no logs.
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"github.com/lestrrat-go/jwx/v3/jwk"
	"github.com/lestrrat-go/jwx/v3/jwt"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"
	"github.com/valyala/fasthttp"
)

var (
	port, apiURL, issuer, audience = os.Args[1], os.Args[2], os.Args[3], os.Args[4]

	api          = &fasthttp.HostClient{Addr: strings.TrimPrefix(apiURL, "http://")}
	knownHeaders sync.Map
)

const inputSchema = `{"type":"object","properties":{"limit":{"type":"integer","minimum":1,"maximum":10000}}}`

func listSignals(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var arguments struct{ Limit int }
	if json.Unmarshal(call.Params.Arguments, &arguments) != nil || arguments.Limit < 1 || arguments.Limit > 10000 {
		return nil, errors.New("limit is from 1 to 10000")
	}
	request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
	defer fasthttp.ReleaseRequest(request)
	defer fasthttp.ReleaseResponse(response)
	request.SetRequestURI(apiURL + "/api/v1/signals?limit=" + strconv.Itoa(arguments.Limit))
	if err := api.Do(request, response); err != nil {
		return nil, err
	}
	var body, meta map[string]json.RawMessage
	if _, err := json.Parse(response.Body(), &body, json.ZeroCopy); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body["_meta"], &meta); err != nil {
		return nil, err
	}
	delete(body, "_meta")
	body["mode"] = meta["mode"]
	result, err := json.Append(make([]byte, 0, len(response.Body())), body, json.TrustRawMessage)
	text := &mcp.TextContent{Text: string(result)}
	return &mcp.CallToolResult{Content: []mcp.Content{text}, StructuredContent: json.RawMessage(result)}, err
}

func main() {
	debug.SetGCPercent(800)
	_, published, err := fasthttp.Get(nil, issuer+"/jwks.json")
	if err != nil {
		log.Fatal(err)
	}
	keys, err := jwk.Parse(published)
	if err != nil {
		log.Fatal(err)
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "go-sdk", Version: "1"}, nil)
	server.AddTool(&mcp.Tool{Name: "list_signals", InputSchema: json.RawMessage(inputSchema)}, listSignals)
	options := &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}
	serveMCP := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)

	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := r.Header.Get("Authorization")
		if _, known := knownHeaders.Load(header); !known {
			token := strings.TrimPrefix(header, "Bearer ")
			if _, err := jwt.ParseString(token, jwt.WithKeySet(keys), jwt.WithIssuer(issuer), jwt.WithAudience(audience)); err != nil {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			knownHeaders.Store(header, true)
		}
		serveMCP.ServeHTTP(w, r)
	})))
}
