"""A document that the update tests change, and the catalog that is imported from it."""

from tests.openapi.documents import build_document, build_json_content

USER_ROW = {"id": 1, "name": "Ann", "email": "ann@example.com"}


def build_shop_document(*parameters, description="Lists users.", scope="read", row=USER_ROW, **paths):
    users = {
        "operationId": "listUsers",
        "description": description,
        "tags": ["users"],
        "security": [{"oauth": scope.split()}],
        "parameters": list(parameters),
        "responses": {"200": build_json_content(example=[row])},
    }
    others = {f"/{path}": {"get": operation} for path, operation in paths.items()}
    return build_document(others | {"/users": {"get": users}})


class ImportedCatalog:
    def __init__(self, directory):
        self.directory, self.path = directory, directory / "tools.yaml"

    @property
    def text(self):
        return self.path.read_bytes().decode()

    @property
    def files(self):
        return {path: path.read_bytes() for path in self.directory.rglob("[!.]*.*")}

    def replace_text(self, old, new):
        assert old in self.text
        self.path.write_bytes(self.text.replace(old, new).encode())

    def delete_tool(self, name):
        start = self.text.index(f"  - name: {name}\n")
        last_line = f"file: {name}.json\n"
        self.replace_text(self.text[start : self.text.index(last_line, start)] + last_line, "")
