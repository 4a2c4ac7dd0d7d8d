"""Run only by its name, as the emulator takes Go and minutes to build."""

from tests.external.emulators import running_fake_gcs
from tests.external.remote import check_store


def test_gcs(node3, start_server):
    with running_fake_gcs("archive") as (root, system):
        server = start_server(node3.url, flags=["--external-root", root])
        check_store(server, "gs://archive", system, "archive")
