"""The metrics that docs/operations.md names, against those that a server exports."""

import re
from pathlib import Path

import pytest

from flight_server.telemetry.metrics import Fallback

MANUAL = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()


@pytest.mark.full
def test_the_manuals_metrics_are_exported(cluster):
    exported = cluster.servers[0].admin.get("/metrics").text
    named = set(re.findall(r"`(shardflight_\w+)", MANUAL))
    assert len(named) > 10
    assert [name for name in named if f"# TYPE {name} " not in exported] == []
    assert [reason for reason in Fallback if f"`{reason}`" not in MANUAL] == []
