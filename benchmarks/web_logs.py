"""Generated web logs under a template as wide as the Elastic Common Schema, and dynamically mapped orders."""

import json
import zlib
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.datasets import Shape
from benchmarks.lookalikes import ECS_KEYWORD, WORDS, documents_of, draws, struct_of
from flight_server.demo.sample import Numbers, concat

EIGHT_COLUMNS = [
    "@timestamp",
    "host.name",
    "http.request.method",
    "log.level",
    "user.name",
    "source.ip",
    "http.response.status_code",
    "event.duration",
]
GROUPED_BY = "user.name"
USERS = 50_000

_TEXT = {"text": {"type": "match_only_text"}}
_TYPES: dict[str, dict[str, Any]] = {
    "message": {"type": "match_only_text"},
    "labels": {"type": "object"},
    "related.ip": {"type": "ip"},
    "source.ip": {"type": "ip"},
    "source.geo.location": {"type": "geo_point"},
    "url.path": {"type": "wildcard"},
    "user.name": {**ECS_KEYWORD, "fields": _TEXT},
    "user_agent.original": {**ECS_KEYWORD, "fields": _TEXT},
}
# Of each 50 fields that no document fills, much as in the real template.
_UNFILLED = [
    *[ECS_KEYWORD] * 37,
    *[{"type": "long"}] * 5,
    *[{**ECS_KEYWORD, "fields": _TEXT}, {"type": "date"}] * 2,
    *({"type": kind} for kind in ("boolean", "flat_object", "float", "ip")),
]
_SETTINGS = {"mapping.total_fields.limit": 10_000}
_BROWSERS = ["Chrome", "Edge", "Firefox", "Safari", "curl"]
_PLACES = [("Berlin", "DE"), ("Lagos", "NG"), ("Mumbai", "IN"), ("New York", "US"), ("Tokyo", "JP")]


def _lists(*items: pa.Array, lengths: Numbers) -> pa.Array:
    """Each row has the first `lengths` of the items."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    offsets = np.append(0, np.cumsum(lengths))
    places = (np.arange(len(rows)) - offsets[rows]) * len(lengths) + rows
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.concat_arrays(items).take(places))


def _requests(numbers: Numbers, revision: int) -> pa.Table:
    integers, choice = draws(numbers, revision)

    def always(text: str) -> pa.Array:
        return pa.repeat(text, len(numbers))

    milliseconds = 1_735_689_600_000 + numbers * 50
    address = concat("10.", integers(4), ".", integers(256), ".", integers(256))
    method, status = choice(["GET", "GET", "GET", "POST", "PUT"]), choice([200] * 8 + [304, 404, 500])
    path = concat("/api/", choice(WORDS), "/", integers(2000))
    size, browser, place, host = integers(200_000), choice(_BROWSERS), integers(len(_PLACES)), integers(200)
    cities, countries = (pa.array(each).take(place) for each in zip(*_PLACES, strict=True))
    location = struct_of(
        lat=(integers(1_200_000) - 600_000) / 1e4, lon=(integers(3_400_000) - 1_700_000) / 1e4
    )
    return pa.table(
        {
            "@timestamp": pa.array(milliseconds, pa.timestamp("ms", "UTC")),
            "agent": struct_of(
                id=concat("agent-", host * 7919), type=always("filebeat"), version=always("8.17.0")
            ),
            "ecs": struct_of(version=always("8.11.0")),
            "event": struct_of(
                category=_lists(always("web"), always("network"), lengths=integers(2) + 1),
                created=pa.array(milliseconds + integers(900), pa.timestamp("ms", "UTC")),
                dataset=always("nginx.access"),
                duration=integers(2_000_000) * 1000,
                outcome=pc.if_else(pc.less(status, 400), "success", "failure"),
            ),
            "host": struct_of(name=concat("web-", host), os=struct_of(family=choice(["debian", "redhat"]))),
            "http": struct_of(
                request=struct_of(method=method),
                response=struct_of(body=struct_of(bytes=size), status_code=status),
                version=choice(["1.1", "2.0"]),
            ),
            "labels": struct_of(env=choice(["production", "staging"])),
            "log": struct_of(
                file=struct_of(path=always("/var/log/nginx/access.log")),
                level=choice(["info"] * 8 + ["warn", "error"]),
            ),
            "message": concat(
                address, " - - ", method, " ", path, " HTTP/1.1 ", status, " ", size, " ", browser
            ),
            "related": struct_of(ip=_lists(address, concat("192.168.0.", host), lengths=integers(2) + 1)),
            "service": struct_of(name=choice(WORDS[:20])),
            "source": struct_of(
                geo=struct_of(city_name=cities, country_iso_code=countries, location=location),
                ip=address,
                port=integers(60_000) + 1024,
            ),
            "tags": _lists(always("nginx"), choice(WORDS[:8]), choice(WORDS[8:16]), lengths=integers(3) + 1),
            "trace": struct_of(id=concat(integers(10**16), integers(10**16))),
            "url": struct_of(domain=concat(choice(WORDS[:12]), ".example.com"), path=path),
            "user": struct_of(name=concat("user-", integers(USERS))),
            "user_agent": struct_of(
                name=browser,
                original=concat("Mozilla/5.0 (X11; Linux x86_64) ", browser, "/", integers(40) + 90),
            ),
        }
    )


def _mapping_of(kind: pa.DataType, path: str) -> dict[str, Any]:
    if path in _TYPES:
        return _TYPES[path]
    if pa.types.is_struct(kind):
        members = {each.name: _mapping_of(each.type, f"{path}.{each.name}".lstrip(".")) for each in kind}
        return {"properties": members}
    if pa.types.is_list(kind) or kind == pa.string():
        return ECS_KEYWORD
    return {"type": "long" if kind == pa.int64() else "date"}


def _generated_mapping() -> dict[str, Any]:
    """The filled fields, and 2,560 more in 40 objects, some of which hold filled ones too."""
    mapping = _mapping_of(pa.struct(_requests(np.arange(1), 0).schema), "")
    fields = mapping["properties"]
    objects = [name for name, options in fields.items() if "properties" in options]
    objects += WORDS[: 40 - len(objects)]
    for (top, group, leaf), options in zip(product(objects, WORDS[:16], WORDS[16:20]), cycle(_UNFILLED)):
        members = fields.setdefault(top, {"properties": {}})["properties"]
        members.setdefault(group, {"properties": {}})["properties"][leaf] = options
    strings = {"match_mapping_type": "string", "mapping": ECS_KEYWORD}
    return {"date_detection": False, "dynamic_templates": [{"strings": strings}], **mapping}


def _for_opensearch(options: dict[str, Any]) -> dict[str, Any]:
    """Called for each object of Elastic's template."""
    options.pop("synthetic_source_keep", None)
    if isinstance(kind := options.get("type"), str):
        options["type"] = {"flattened": "flat_object", "constant_keyword": "keyword"}.get(kind, kind)
    return options


def ecs_shape(template: Path | None) -> Shape:
    """Web logs under the index template in that file, or else under a generated one."""
    if template is None:
        name, mapping = "ecs", _generated_mapping()
    else:
        text = template.read_bytes()
        given = json.loads(text, object_hook=_for_opensearch)
        name, mapping = f"ecs-{zlib.crc32(text):08x}", given.get("template", given)["mappings"]
    return Shape(name, mapping, documents_of(_requests), _requests, settings=_SETTINGS)


def _orders(numbers: Numbers, revision: int) -> pa.Table:
    integers, choice = draws(numbers, revision)

    def item() -> pa.Array:
        price = pa.array(integers(40_000) / 4, pa.float32())
        return struct_of(
            name=choice(WORDS), price=price, quantity=integers(5) + 1, sku=concat("sku-", integers(9000))
        )

    customer = integers(USERS)
    return pa.table(
        {
            "placed": pa.array(1_735_689_600_000 + numbers * 250, pa.timestamp("ms", "UTC")),
            "customer": struct_of(email=concat("user-", customer, "@example.com"), id=customer),
            "items": _lists(item(), item(), item(), item(), lengths=integers(4) + 1),
            "note": concat("deliver to ", choice(WORDS), " ", integers(400), " by ", choice(WORDS)),
            "status": choice(["paid", "paid", "open", "refunded"]),
            "tags": _lists(choice(WORDS[:8]), choice(WORDS[8:16]), lengths=integers(2) + 1),
        }
    )


ORDERS = Shape("orders", {}, documents_of(_orders), _orders)
