"""Generated indexes shaped like OpenSearch Benchmark's `nyc_taxis` and `big5`, with none of their data."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.datasets import Shape
from flight_server.demo import sample
from flight_server.demo.sample import Numbers, concat

_FARES = ["extra", "fare_amount", "improvement_surcharge", "mta_tax", "tip_amount", "tolls_amount"]
_AMOUNTS = [*_FARES, "total_amount", "trip_distance"]
_CODES = {"payment_type": 4, "rate_code_id": 6, "trip_type": 2, "vendor_id": 2}
_TIMES = ["pickup_datetime", "dropoff_datetime"]
WORDS = [
    f"{a}{b}" for a in ("amber", "cedar", "flint", "hazel", "maple", "slate") for b in "abcdefghijklmnop"
]
_REGIONS = [
    f"{area}-{side}-1" for area in ("af", "ap", "eu", "sa", "us") for side in ("east", "west", "south")
]
ECS_KEYWORD = {"type": "keyword", "ignore_above": 1024}


def draws(numbers: Numbers, revision: int) -> tuple[Callable[[int], Numbers], Callable[..., pa.Array]]:
    salts = count(2000 + revision * 100)

    def integers(below: int) -> Numbers:
        return sample.draw(numbers, next(salts), below)

    def choice(values: Sequence[Any]) -> pa.Array:
        return pa.array(values).take(integers(len(values)))

    return integers, choice


def struct_of(**members: Any) -> pa.Array:
    return pa.StructArray.from_arrays(list(members.values()), list(members))


def _trips(numbers: Numbers, revision: int) -> pa.Table:
    integers, choice = draws(numbers, revision)
    began = (1_420_070_400 + numbers) * 1000

    def place() -> pa.Array:
        return struct_of(
            lat=(40_600_000 + integers(300_000)) / 1e6, lon=(integers(300_000) - 74_050_000) / 1e6
        )

    return pa.table(
        {
            "pickup_datetime": pa.array(began, pa.timestamp("ms", "UTC")),
            "dropoff_datetime": pa.array(began + integers(3000) * 1000, pa.timestamp("ms", "UTC")),
            **{name: integers(6000) / 100 for name in _AMOUNTS},
            **{name: concat(integers(values) + 1, "") for name, values in _CODES.items()},
            "store_and_fwd_flag": choice([*"NNNNNNNY"]),
            "passenger_count": pa.array(integers(6) + 1, pa.int32()),
            "pickup_location": place(),
            "dropoff_location": place(),
        }
    )


def _trip_documents(numbers: Numbers, revision: int) -> pa.Array:
    values = sample.json_values(_trips(numbers, revision))
    for name in _TIMES:
        values[name] = pc.replace_substring(pc.replace_substring(values[name], "T", " "), ".000Z", "")
    return sample.json_objects(values)


def _events(numbers: Numbers, revision: int) -> pa.Table:
    integers, choice = draws(numbers, revision)

    def always(text: str) -> pa.Array:
        return pa.repeat(text, len(numbers))

    agent, process = (
        concat("agent-", integers(500) * 7919),
        choice(["cron", "httpd", "kernel", "sshd", "systemd"]),
    )
    path = concat("/var/log/messages/", choice(WORDS), choice(WORDS))
    words = [part for _ in range(12) for part in (" ", choice(WORDS))]
    return pa.table(
        {
            "@timestamp": pa.array(1_672_531_200_000 + numbers * 50, pa.timestamp("ms", "UTC")),
            "agent": struct_of(
                id=agent, name=choice(WORDS), type=always("filebeat"), version=always("8.8.0")
            ),
            "aws": struct_of(
                cloudwatch=struct_of(log_group=always("/var/log/messages"), log_stream=choice(WORDS))
            ),
            "cloud": struct_of(region=choice(_REGIONS)),
            "data_stream": struct_of(
                dataset=always("generic"), namespace=always("default"), type=always("logs")
            ),
            "ecs": struct_of(version=always("8.0.0")),
            "event": struct_of(dataset=always("generic"), id=concat(choice(WORDS), integers(10**9))),
            "input": struct_of(type=always("aws-cloudwatch")),
            "log": struct_of(file=struct_of(path=path)),
            "message": concat("ip-10-", integers(256), "-", integers(256), " ", process, ":", *words),
            "meta": struct_of(file=concat("2023-01-01/", integers(40), "-gotext.ndjson.gz")),
            "metrics": struct_of(size=integers(4000), tmin=integers(2) + 1),
            "process": struct_of(name=process),
        }
    )


def _traces(numbers: Numbers, revision: int) -> pa.Table:
    integers, _ = draws(numbers, revision)
    times = pa.array(1_672_531_200_000 + numbers, pa.timestamp("ms", "UTC"))
    return pa.table({"timestamp": times, "trace": concat(integers(10**18), "-", integers(10**18))})


def documents_of(table: Callable[[Numbers, int], pa.Table]) -> Callable[[Numbers, int], pa.Array]:
    return lambda numbers, revision: sample.json_objects(sample.json_values(table(numbers, revision)))


def _ecs_mapping(kind: pa.DataType) -> dict[str, Any]:
    if pa.types.is_struct(kind):
        return {"properties": {member.name: _ecs_mapping(member.type) for member in kind}}
    return ECS_KEYWORD if kind == pa.string() else {"type": "long" if kind == pa.int64() else "date"}


TAXIS = Shape(
    "taxis",
    {
        "properties": {
            **{name: {"type": "date", "format": "yyyy-MM-dd HH:mm:ss"} for name in _TIMES},
            **{name: {"type": "scaled_float", "scaling_factor": 100} for name in _AMOUNTS},
            **{name: {"type": "keyword"} for name in (*_CODES, "store_and_fwd_flag")},
            **{f"{end}_location": {"type": "geo_point"} for end in ("pickup", "dropoff")},
            "passenger_count": {"type": "integer"},
        }
    },
    _trip_documents,
    _trips,
)
_EVENT = _ecs_mapping(pa.struct(_events(pa.array([0]).to_numpy(), 0).schema))
EVENTS = Shape(
    "events",
    {"properties": {**_EVENT["properties"], "message": {"type": "text"}}},
    documents_of(_events),
    _events,
)
TRACES = Shape(
    "traces",
    {"properties": {"timestamp": {"type": "date"}, "trace": {"type": "keyword"}}},
    documents_of(_traces),
    _traces,
)
