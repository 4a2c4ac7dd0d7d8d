"""Calls as a program with nothing but pyarrow makes them: no lease is renewed, and nothing is retried."""

import json

import pyarrow as pa
from pyarrow import flight


def plan(server, **request):
    with flight.connect(server.uri) as client:
        return client.get_flight_info(flight.FlightDescriptor.for_command(json.dumps(request)))


def read_endpoint(endpoint):
    with flight.connect(endpoint.locations[0]) as client:
        return client.do_get(endpoint.ticket).read_all()


def read_all(info):
    return pa.concat_tables(map(read_endpoint, info.endpoints))


def action(server, name, /, **body):
    with flight.connect(server.uri) as client:
        [result] = client.do_action(flight.Action(name, json.dumps(body).encode()))
    return json.loads(result.body.to_pybytes())


def numbers(table, column="n"):
    return sorted(table[column].to_pylist())
