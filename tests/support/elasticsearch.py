"""Makes an OpenSearch node, behind an HttpProxy, differ as Elasticsearch's documentation describes."""

import json
from dataclasses import replace
from urllib.parse import urlencode

from tests.support.http_proxy import Reply

_PIT_PARAMETERS = {"keep_alive", "preference", "routing", "expand_wildcards", "ignore_unavailable"}
_TIEBREAKER = 1 << 32


def pose_as_elasticsearch(proxy, version):
    """Returns the set of the points in time that are open."""
    number = tuple(map(int, version.split(".")))
    opened = set()

    def refuse(reason):
        return Reply.error(400, "illegal_argument_exception", reason)

    def forward(request, body):
        headers = {name: value for name, value in request.headers.items() if name != "content-encoding"}
        return proxy.forward(replace(request, headers=headers, body=json.dumps(body).encode()))

    def open_point(request):
        if unknown := request.params.keys() - _PIT_PARAMETERS:
            return refuse(f"request contains unrecognized parameters: {unknown}")
        target = f"{request.path.removesuffix('/_pit')}/_search/point_in_time?{urlencode(request.params)}"
        reply = proxy.forward(replace(request, target=target)).json()
        opened.add(reply["pit_id"])
        return Reply.of(
            {"id": reply["pit_id"]} | ({"_shards": reply["_shards"]} if number >= (8, 16) else {})
        )

    def close_point(request):
        point = request.json()["id"]
        forward(replace(request, target="/_search/point_in_time"), {"pit_id": [point]})
        opened.discard(point)
        return Reply.of({"succeeded": True, "num_freed": 1})

    def search(request):
        body = request.json()
        if isinstance(body.get("_source"), dict) and number >= (9, 2):
            assert body["_source"] == {"exclude_vectors": False}
            body["_source"] = True
        # Under a point in time, every sort ends in a tiebreaker that search_after must repeat.
        tiebreaks = "pit" in body and "sort" in body
        if tiebreaks and "search_after" in body:
            if len(body["search_after"]) != len(body["sort"]) + 1:
                return refuse("search_after has another number of values than sort")
            body["search_after"].pop()
        reply = forward(request, body)
        page = reply.json()
        for hit in page.get("hits", {}).get("hits", []) if tiebreaks else []:
            hit["sort"].append(_TIEBREAKER + hit["sort"][0])
        return Reply.of(page, reply.status)

    root = {"cluster_name": "posing", "version": {"number": version, "build_flavor": "default"}}
    proxy.answer("^GET /$", root | {"tagline": "You Know, for Search"})
    proxy.rule("^POST /.*/_pit$", open_point)
    proxy.rule("^DELETE /_pit$", close_point)
    proxy.rule(
        "/point_in_time|^\\w+ /_plugins/",
        lambda request: Reply.of({"error": "no handler found for uri"}, 400),
    )
    proxy.rule("^POST .*/_search$", search)
    return opened
