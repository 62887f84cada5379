import pytest

PET_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "x-nullable": True, "example": "Rex"}},
}


def build_swagger_document(method="get", **operation):
    return {
        "swagger": "2.0",
        "host": "pets.example",
        "basePath": "/v2",
        "schemes": ["http", "https"],
        "security": [{"oauth": ["read"]}],
        "securityDefinitions": {"key": {"type": "apiKey", "in": "query", "name": "k"}},
        "definitions": {"Pet": PET_SCHEMA},
        "parameters": {
            "size": {"name": "size", "in": "query", "type": "integer", "maximum": 9, "required": True}
        },
        "responses": {"Pets": {"schema": {"type": "array", "items": {"$ref": "#/definitions/Pet"}}}},
        "paths": {"/pets": {method: {"operationId": "op", **operation}}},
    }


def test_shared_parameters_responses_and_base_url_are_read(run_import):
    parameters = [{"$ref": "#/parameters/size"}, {"name": "k", "in": "query", "type": "string"}]
    result = run_import(
        build_swagger_document(parameters=parameters, responses={"200": {"$ref": "#/responses/Pets"}})
    )
    assert result.tool["arguments"] == {
        "size": {"required": True, "schema": {"type": "integer", "maximum": 9}}
    }
    assert result.fixture == [{"name": "Rex"}]
    assert "base_url: https://pets.example/v2\n" in result.output


def test_body_parameter_yields_one_argument_per_field(run_import):
    body = {"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}
    tool = run_import(build_swagger_document("post", parameters=[body]), "--writes").tool
    assert (tool["arguments"], "content_type" in tool) == (
        {"name": {"schema": {"type": ["string", "null"]}}},
        False,
    )


def test_form_data_is_urlencoded_and_file_uploads_are_rejected(run_import):
    field = {"name": "name", "in": "formData", "type": "string", "required": True}
    tool = run_import(build_swagger_document("post", parameters=[field]), "--writes").tool
    assert (tool["content_type"], tool["arguments"]["name"]["required"]) == (
        "application/x-www-form-urlencoded",
        True,
    )
    assert (
        run_import(
            build_swagger_document("post", parameters=[field | {"type": "file"}]), "--writes", "--force"
        ).exit_code
        == 1
    )


def test_produces_selects_the_response_format_and_example(run_import):
    response = {"schema": {"type": "string"}, "examples": {"text/csv": "a,b"}}
    result = run_import(build_swagger_document(produces=["text/csv"], responses={"200": response}))
    assert (result.tool["reply"], result.tool["accept"], result.fixture) == ("text", "text/csv", "a,b")


@pytest.mark.parametrize(
    ("collection_format", "query"),
    [(None, "c=a,b"), ("multi", "c=a&c=b"), ("ssv", "c=a%20b"), ("pipes", "c=a%7Cb")],
)
async def test_array_is_serialized_in_its_collection_format(
    run_import, run_gateway, api, collection_format, query
):
    api.set_response({})
    parameter = {"name": "c", "in": "query", "type": "array", "items": {"type": "string"}}
    spec = build_swagger_document(
        parameters=[parameter | ({"collectionFormat": collection_format} if collection_format else {})]
    )
    await (
        (await run_gateway(run_import(spec).config))
        .create_client("approved", scopes=["read"])
        .call_tool("op", c=["a", "b"])
    )
    assert [request.raw_path for request in api.requests] == [f"/pets?{query}"]
