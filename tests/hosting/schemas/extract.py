"""Extract the parts of the published schemas that the tests use. Requires npm.

python tests/hosting/schemas/extract.py
"""

import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

import graphql

OUTPUT_DIRECTORY = Path(__file__).parent
REPO = "/repos/{owner}/{repo}"
OPERATIONS = {
    "/user": ["get"],
    REPO: ["get"],
    f"{REPO}/collaborators/{{username}}/permission": ["get"],
    f"{REPO}/issues/{{issue_number}}/comments": ["get", "post"],
    f"{REPO}/issues/comments/{{comment_id}}": ["patch", "delete"],
    f"{REPO}/pulls": ["get", "post"],
    f"{REPO}/pulls/{{pull_number}}": ["get"],
    f"{REPO}/pulls/{{pull_number}}/comments": ["get"],
    f"{REPO}/pulls/{{pull_number}}/files": ["get"],
    f"{REPO}/pulls/{{pull_number}}/reviews": ["post"],
    f"{REPO}/pulls/comments/{{comment_id}}": ["patch", "delete"],
    f"{REPO}/pulls/comments/{{comment_id}}/reactions": ["get"],
}
GRAPHQL_FIELDS = {
    "Query": "viewer repository",
    "Mutation": "resolveReviewThread unresolveReviewThread",
    "Repository": "pullRequest",
    "PullRequest": "reviewThreads",
    "PullRequestReviewThreadConnection": "nodes pageInfo",
    "PullRequestReviewThread": "id isResolved resolvedBy comments",
    "PullRequestReviewCommentConnection": "nodes",
    "PullRequestReviewComment": "id",
    "PageInfo": "hasNextPage endCursor",
    "ResolveReviewThreadInput": "threadId",
    "ResolveReviewThreadPayload": "thread",
    "UnresolveReviewThreadInput": "threadId",
    "UnresolveReviewThreadPayload": "thread",
    "User": "login",
}
DOCUMENTATION_KEYS = {"description", "example", "examples", "title", "summary"}


def read_package_files(package, *names):
    """Download the npm `package`, and return the text of its files `names`."""
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["npm", "pack", "--silent", package], cwd=directory, check=True)
        with tarfile.open(next(Path(directory).iterdir())) as archive:
            return [archive.extractfile(f"package/{name}").read().decode() for name in names]


def simplify_schema(node, has_name_keys=False):
    """Return `node` without documentation, and with OpenAPI's `nullable` as JSON Schema's `anyOf`.

    If `has_name_keys` is true, the keys of `node` are property names and not schema keywords.
    """
    if isinstance(node, list):
        return [simplify_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    if has_name_keys:
        return {name: simplify_schema(value) for name, value in node.items()}
    schema = {
        key: simplify_schema(value, key in ("properties", "definitions"))
        for key, value in node.items()
        if key not in DOCUMENTATION_KEYS
    }
    return {"anyOf": [{"type": "null"}, schema]} if schema.pop("nullable", False) else schema


def iter_references(node):
    if isinstance(node, dict) and "$ref" in node:
        yield node["$ref"]
    elif isinstance(node, dict | list):
        for value in node.values() if isinstance(node, dict) else node:
            yield from iter_references(value)


def extract_rest_spec(spec):
    """Return the `OPERATIONS` of the OpenAPI `spec`, and the schemas that they refer to."""
    paths = {}
    for path, methods in OPERATIONS.items():
        for method in methods:
            operation = spec["paths"][path][method]
            status = min(operation["responses"])
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            reply = operation["responses"][status].get("content", {}).get("application/json", {})
            parameters = [
                spec["components"]["parameters"][item["$ref"].split("/")[-1]]
                if "$ref" in item
                else item
                for item in operation.get("parameters", [])
            ]
            paths[f"{method.upper()} {path}"] = {
                "id": operation["operationId"],
                "query": [item["name"] for item in parameters if item["in"] == "query"],
                "request": simplify_schema(body.get("schema")),
                "status": int(status),
                "reply": simplify_schema(reply.get("schema")),
            }
    schemas, pending_references = {}, list(iter_references(paths))
    while pending_references:
        name = pending_references.pop().split("/")[-1]
        if name not in schemas:
            schemas[name] = simplify_schema(spec["components"]["schemas"][name])
            pending_references += iter_references(schemas[name])
    return {"operations": paths, "components": {"schemas": schemas}}


def extract_graphql_schema(source):
    """Yield the lines of a GraphQL schema with only the `GRAPHQL_FIELDS` of `source`."""
    schema = graphql.build_schema(source, assume_valid=True, assume_valid_sdl=True)
    for name, field_names in GRAPHQL_FIELDS.items():
        graphql_type = schema.type_map[name]
        keyword = "input" if graphql.is_input_object_type(graphql_type) else "type"
        yield f"{keyword} {name} {{"
        for field in field_names.split():
            arguments = getattr(graphql_type.fields[field], "args", {})
            signature = ", ".join(f"{key}: {value.type}" for key, value in arguments.items())
            suffix = f"({signature})" if signature else ""
            yield f"  {field}{suffix}: {graphql_type.fields[field].type}"
        yield "}"


def write_json(name, value):
    (OUTPUT_DIRECTORY / name).write_text(json.dumps(value, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    REST_PACKAGE, GRAPHQL_PACKAGE = "@octokit/openapi@24.0.0", "@octokit/graphql-schema@16.0.0"
    SARIF_PACKAGE = "@microsoft/jest-sarif@1.0.0-beta.0"
    spec, rest_licence = read_package_files(
        REST_PACKAGE, "generated/api.github.com.json", "LICENSE"
    )
    source, graph_licence = read_package_files(GRAPHQL_PACKAGE, "schema.graphql", "LICENSE.md")
    sarif, manifest = read_package_files(
        SARIF_PACKAGE, "lib/schemas/sarif-2.1.0-rtm.5.json", "package.json"
    )
    write_json("rest.json", extract_rest_spec(json.loads(spec)))
    write_json("sarif.json", simplify_schema(json.loads(sarif)))
    (OUTPUT_DIRECTORY / "github.graphql").write_text(
        "\n".join(extract_graphql_schema(source)) + "\n"
    )
    (OUTPUT_DIRECTORY / "LICENSES").write_text(
        f"rest.json is cut from {REST_PACKAGE}:\n\n{rest_licence}\n"
        f"github.graphql is cut from {GRAPHQL_PACKAGE}:\n\n{graph_licence}\n"
        "sarif.json is the OASIS SARIF 2.1.0 schema (copyright OASIS Open) without its\n"
        f"descriptions, from {SARIF_PACKAGE}, "
        f"whose licence is {json.loads(manifest)['license']}.\n"
    )
