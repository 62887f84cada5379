# The requests of config/tools.yaml, described with shared parts as a person would write them.
openapi: 3.0.3
info: {title: SignalRaven, version: "1"}
servers: [{url: "https://api.example"}]
security: [{workspace: ["read:signals"]}]
paths:
  /api/v1/signals:
    get:
      operationId: list-signals
      summary: Recent buying signals
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Offset"
        - {in: query, name: type, schema: {type: string}}
        - {in: query, name: minStrength, schema: {type: integer, minimum: 0, maximum: 10}}
      responses: {200: {$ref: "#/components/responses/Page"}}
  /api/v1/signals/{id}:
    parameters: [{in: path, name: id, required: true, schema: {type: string}}]
    get:
      operationId: get-signal
      responses: {200: {$ref: "#/components/responses/One"}}
  /api/v1/sources:
    get:
      operationId: list-sources
      security: [{workspace: ["read:sources"]}]
      parameters: [{in: query, name: period, schema: {type: string, enum: [7, 30, all]}}]
      responses: {200: {$ref: "#/components/responses/Page"}}
  /api/v1/watchlist:
    get:
      operationId: get-watchlist
      security: [{workspace: ["read:watchlist"]}]
      parameters: [$ref: "#/components/parameters/Limit", $ref: "#/components/parameters/Offset"]
      responses: {200: {$ref: "#/components/responses/Page"}}
  /api/v1/icp:
    get:
      operationId: get-icp
      security: [{workspace: ["read:icp"]}]
      responses: {200: {$ref: "#/components/responses/One"}}
components:
  securitySchemes:
    workspace: {type: openIdConnect, openIdConnectUrl: "https://auth.example/.well-known/openid-configuration"}
  parameters:
    Limit: {in: query, name: limit, schema: {type: integer, minimum: 1, maximum: 100}}
    Offset: {in: query, name: offset, schema: {type: integer, minimum: 0}}
  responses:
    One:
      description: A record.
      content:
        application/json:
          example: {data: {id: r1, name: Café Müller}}
    Page:
      description: Some records.
      content:
        application/json:
          schema:
            type: object
            properties:
              data: {type: array, items: {$ref: "#/components/schemas/Record"}}
              total: {type: integer, example: 3}
  schemas:
    Record:
      type: object
      properties:
        id: {type: string, description: Its id.}
        createdAt: {type: string, format: date-time, nullable: true}
