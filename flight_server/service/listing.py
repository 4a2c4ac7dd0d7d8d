"""ListFlights."""

from __future__ import annotations

import msgspec
from pyarrow import flight

from flight_server.runtime.coordinator import Coordinator
from flight_server.runtime.runtime import Runtime
from flight_server.spi.caller import Caller


def flights(runtime: Runtime, caller: Caller, pattern: str) -> list[flight.FlightInfo]:
    return [
        flight.FlightInfo(
            entry.schema(),
            flight.FlightDescriptor.for_path(name),
            [],
            -1 if entry.rows is None else entry.rows,
            app_metadata=msgspec.json.encode({"kind": entry.kind}),
        )
        for name, entry in Coordinator(runtime, caller).listing().tables(pattern).items()
    ]
