"""Tickets and leases serve their own caller, and only while the cluster still lets them."""

import base64
import json
import time

import msgspec
import pytest
from pyarrow import flight

import flight_server.assembly  # noqa: F401  # a ticket decodes only once its connector is loaded
import shardflight
from flight_server.runtime.signing import Signer
from flight_server.runtime.tickets import Ticket
from shardflight.errors import FLIGHT_ERRORS, from_flight
from tests.security.secured import API, password_of
from tests.security.world import command, options_of, reads, wrapped
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

WIDE_ROWS = 1500


def plan(world, user, server=None, **request):
    return world.channel(server).get_flight_info(command(**request), options_of(user))


def redeem(world, user, ticket, server=None):
    """The number of rows, or the error."""
    try:
        return world.channel(server).do_get(ticket, user and options_of(user)).read_all().num_rows
    except FLIGHT_ERRORS as error:
        return from_flight(error)


@pytest.mark.parametrize("request_", [{}, {"read": "rest"}, {"sort": [{"field": "n"}]}])
def test_a_ticket_serves_its_own_caller_at_any_server_and_nobody_else(world, request_):
    [endpoint] = plan(world, "full", index="staff-2", **request_).endpoints
    for server in (world.server, world.coordinator):
        assert redeem(world, "full", endpoint.ticket, server) == 80
        for other in ("admin", "documents", "none"):
            assert isinstance(redeem(world, other, endpoint.ticket, server), shardflight.PermissionDenied)
        assert isinstance(redeem(world, None, endpoint.ticket, server), shardflight.Unauthenticated)


@pytest.mark.parametrize("user", ["full", "documents"])
def test_a_ticket_whose_pin_is_gone_reads_anew_as_its_caller(world, user):
    info = plan(world, user, index="staff-2")
    list(world.channel().do_action(flight.Action("CancelFlightInfo", wrapped(info)), options_of(user)))
    assert redeem(world, user, info.endpoints[0].ticket) == len(world.search(user, "staff-2"))


def test_altered_and_expired_tickets_are_refused(world):
    sealed = plan(world, "full", index="staff-2").endpoints[0].ticket.ticket
    for altered, user in ((sealed.replace(b"full", b"none"), "none"), (sealed[:-1], "full")):
        assert altered != sealed
        assert "altered" in str(redeem(world, user, flight.Ticket(altered)))
    signer = Signer(world.secret)
    ticket = signer.unseal(sealed, Ticket, "ticket")

    def under(**terms):
        changed = msgspec.structs.replace(ticket, lease=msgspec.structs.replace(ticket.lease, **terms))
        return redeem(world, "full", flight.Ticket(signer.seal(changed)))

    assert under() == 80
    assert "older than" in str(under(deadline=time.time() - 1))
    assert isinstance(under(owner="", grant=""), shardflight.PermissionDenied)  # as a server without --auth's


def test_leases_are_their_owners_and_the_lease_keepers(world):
    world.add_user("keeper", [], roles=["shardflight_leases"])
    info = plan(world, "indexes", index="sites")
    lease = json.loads(info.app_metadata)["lease"]
    body = json.dumps({"lease": lease}).encode()
    with world.client("full") as other, world.client("indexes") as owner, world.client("keeper") as keeper:
        assert [lease in {each.lease for each in it.leases()} for it in (other, owner, keeper)] == [0, 1, 1]
        for action, content in (
            ("renew_lease", body),
            ("release_lease", body),
            ("RenewFlightEndpoint", wrapped(info.endpoints[0])),
            ("CancelFlightInfo", wrapped(info)),
        ):
            with pytest.raises(shardflight.PermissionDenied, match="another caller's"):
                other._connection.action(action, content)
        assert json.loads(owner._connection.action("renew_lease", body))["lease"] == lease
        assert isinstance(redeem(world, "keeper", info.endpoints[0].ticket), shardflight.PermissionDenied)
        assert json.loads(keeper._connection.action("release_lease", body)) == {"released": True}


def test_reads_are_listed_and_killed_by_their_owners_and_the_lease_keepers(world):
    world.add_user("keeper", [], roles=["shardflight_leases"])
    with world.client("full") as other, world.client("indexes") as owner, world.client("keeper") as keeper:
        assert [bool(it.status().servers) for it in (owner, keeper)] == [False, True]
        assert owner.status().security == "auth, tls"
        for killer in (owner, keeper):
            with owner.scan("sites").partitions() as held:
                query = owner.queries()[-1]
                assert (query.user, query.request) == ("indexes", '{"index":"sites"}')
                assert [query.id in {it.id for it in each.queries()} for each in (other, keeper)] == [0, 1]
                with pytest.raises(shardflight.PermissionDenied, match="another caller's"):
                    other.kill(query.id)
                assert held[0].to_table().num_rows
                killer.kill(query.id)
                with pytest.raises(shardflight.Cancelled, match="killed"):
                    held[0].to_table()


@pytest.fixture(scope="module")
def wide(world):
    """More bytes than gRPC's buffers hold, so that a stream that is not read stays in progress."""
    blob = {"type": "keyword", "index": False, "doc_values": False}
    world.add_index(
        "wide",
        {"n": {"type": "long"}, "blob": blob},
        ({"n": n, "blob": "x" * 40_000} for n in range(WIDE_ROWS)),
    )
    yield "wide"
    world.node.call("DELETE", "/wide")


REVOCATIONS = {
    "index": (lambda world, user: world.set_role(user, [reads("sites")]), "does not let you search"),
    "fields": (lambda world, user: world.set_role(user, [reads("wide", fls=["n"])]), "roles have changed"),
    "account": (lambda world, user: world.node.call("DELETE", f"{API}/internalusers/{user}"), "credentials"),
}


@pytest.mark.parametrize(
    ("revoked", "request_"),
    [("index", {}), ("index", {"sort": [{"field": "n"}]}), ("fields", {"read": "rest"}), ("account", {})],
)
def test_a_revoked_right_ends_a_stream_in_progress_and_its_ticket(world, wide, revoked, request_):
    user = f"leaver-{revoked}-{len(request_)}"
    revoke, words = REVOCATIONS[revoked]
    world.add_user(user, [reads(wide)])
    [endpoint] = plan(world, user, world.coordinator, index=wide, **request_).endpoints
    channel = world.channel(world.coordinator)
    reader = channel.do_get(endpoint.ticket, options_of(user))
    rows = reader.read_chunk().data.num_rows
    revoke(world, user)

    def is_refused(server):
        try:
            world.channel(server).do_get(endpoint.ticket, options_of(user)).cancel()
        except flight.FlightError as error:
            return words in str(error)

    eventually(lambda: is_refused(world.server) and is_refused(world.coordinator))
    with pytest.raises(flight.FlightError, match=words):
        for chunk in reader:
            rows += chunk.data.num_rows
    assert rows < WIDE_ROWS


def test_the_audit_log_tells_who_read_what_and_how_and_nothing_holds_a_credential(world):
    said = b""
    for user in ("full", "masked"):
        info = plan(world, user, index="staff-2", where="email <> 'a private value'")
        said += info.serialize()
        assert redeem(world, user, info.endpoints[0].ticket) == 80
    with world.client("none") as client, pytest.raises(shardflight.PermissionDenied):
        client.scan("sites").to_table()

    def is_logged(**keys):
        lines = (json.loads(line) for line in world.server.log().splitlines() if line.startswith("{"))
        return any(keys.items() <= line.items() for line in lines if line.get("audit"))

    for user, path in (("full", "local"), ("masked", "rest")):
        assert is_logged(message="Planned", user=user, indexes=["staff-2"], paths={path: 1})
        assert is_logged(message="Read", user=user, indexes={"staff-2": [path]}, rows=80, outcome="complete")
    assert is_logged(message="Refused", user="none", verb="GetFlightInfo")
    logs = world.server.log() + world.coordinator.log() + world.server.admin.get("/metrics").text
    assert "a private value" not in logs
    for user in ("full", "masked", "none", "account"):
        password = password_of(user)
        spellings = [password, password[-16:], base64.b64encode(f"{user}:{password}".encode()).decode()[:-4]]
        assert not [each for each in (*spellings, world.secret) if each.encode() in said + logs.encode()]
