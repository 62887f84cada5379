"""Builders for minimal OpenAPI documents."""


def build_document(paths, **schemas):
    return {
        "openapi": "3.0.3",
        "servers": [{"url": "https://api.example/v1"}],
        "security": [{"oauth": ["read"]}],
        "paths": paths,
        "components": {"schemas": schemas},
    }


def build_operation_document(method="get", path="/things", schemas=None, **operation):
    return build_document({path: {method: {"operationId": "op", **operation}}}, **(schemas or {}))


def build_ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def build_parameter(name, location="query", schema_type="string", **fields):
    return {"name": name, "in": location, "schema": {"type": schema_type}, **fields}


def build_json_content(**media):
    return {"content": {"application/json": media}}


def build_response_document(schemas=None, parameters=(), **media):
    return build_operation_document(
        schemas=schemas, parameters=list(parameters), responses={"200": build_json_content(**media)}
    )


def build_request_document(schema, **schemas):
    return build_operation_document("post", schemas=schemas, requestBody=build_json_content(schema=schema))


def build_object_schema(**properties):
    return {"type": "object", "properties": properties}
