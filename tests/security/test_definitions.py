"""Who may define, drop and list, and what outlives a rotation of the secret."""

import json
import secrets

import pyarrow as pa
import pytest
from pyarrow import flight

import shardflight
from tests.security.secured import password_of
from tests.security.world import TOTALS, USERS, command, options_of, reads
from tests.support.waiting import eventually

pytestmark = pytest.mark.full


def test_each_action_needs_its_role(world, defined):
    world.add_user("definer", [reads("staff-1", "own_*")], roles=["shardflight_define"])
    world.add_user("lister", [reads("sites")], roles=["shardflight_list_definitions"])
    with world.client("full") as reader, world.client("lister") as lister, world.client("definer") as definer:
        assert definer.define("materialized_view", "own_totals", sql=TOTALS).rows == 120
        for refused in (
            reader.list_definitions,
            lambda: reader.drop("own_totals"),
            lambda: lister.drop("own_totals"),
            lambda: definer.drop("Private_totals"),
            lambda: reader.define("covering_index", "own_more", index="sites"),
            lambda: definer.define("covering_index", "own_more", index="sites"),
            lambda: definer.define("covering_index", "others", index="staff-1"),
        ):
            with pytest.raises(shardflight.PermissionDenied):
                refused()
        assert "own_totals" in {each.name for each in lister.list_definitions()}
        definer.drop("own_totals")
        assert not any(each.name.startswith(("own_", "others")) for each in lister.list_definitions())
    lines = (json.loads(line) for line in world.server.log().splitlines() if '"Acted"' in line)
    acted = {(line["user"], line["action"], line.get("definition")) for line in lines}
    assert acted >= {
        ("definer", "define", "own_totals"),
        ("definer", "drop", "own_totals"),
        ("lister", "list_definitions", None),
    }


def test_a_right_on_another_letter_case_gives_no_view_or_collection(world, defined):
    world.add_user("shouter", [reads("staff-1", "PRIVATE_*", "SHARED_*", "shared_*")])
    with world.client("shouter") as client:
        for kind in ("TOTALS", "FILES"):
            assert client.sql(f"FROM SHARED_{kind}").to_table().num_rows
            with pytest.raises(shardflight.PermissionDenied):
                client.sql(f"FROM PRIVATE_{kind}").to_table()


def test_explain_names_only_the_definitions_that_the_caller_can_list(world, defined):
    world.add_user("curious", [reads("staff-1")], roles=["shardflight_list_definitions"])
    world.add_user("plain", [reads("staff-1")])
    for user, names_view, names_index in (
        ("curious", True, True),
        ("full", True, False),
        ("plain", False, False),
    ):
        with world.client(user) as client:
            grouped = client.sql(TOTALS).explain()
            covered = client.scan("staff-1", columns=["n", "email"], where="n < 30").explain()
        (view,) = [each for each in grouped["structures"] if each["kind"] == "materialized_view"]
        assert bool(view["name"]) == ("_totals" in str(grouped)) == names_view, user
        assert grouped["steps"][0].startswith(
            f"The view {view['name']!r}" if names_view else "A view answers"
        )
        assert {bool(each["name"]) for each in covered["structures"]} == {names_index}, user


def test_counts_from_disk_are_told_only_to_who_may_read_it_all(world, defined):
    world.add_user("partial", USERS["documents"], roles=["shardflight_define"])
    world.add_user("outsider", [], roles=["shardflight_list_definitions"])
    for user, rows in (("admin", 120), ("partial", 0), ("outsider", 0)):
        with world.client(user) as client:
            states = {each.name: each for each in client.list_definitions()}
        for name in ("covering", "shared_totals"):
            assert (states[name].rows, bool(states[name].bytes)) == (rows, bool(rows)), user
    with (
        world.client("partial") as client,
        pytest.raises(shardflight.PermissionDenied, match="may not define"),
    ):
        client.define("covering_index", "staff-copy", index="staff-1")


def test_the_secret_is_rotated_with_no_call_failing(world, defined, tmp_path):
    old, new = world.secret, secrets.token_hex(32)
    files = [tmp_path / name for name in "ab"]
    for file in files:
        file.write_text(f"{old}\n")
    servers = [world.another_server(env={"SHARDFLIGHT_SECRET_FILE": str(file)}) for file in files]
    for server in servers:
        server.launch()
    for server in servers:
        server.wait_ready()

    def change(number, *keys):
        before = servers[number].log().count("Reloaded")
        files[number].with_suffix(".new").write_text("\n".join(keys))
        files[number].with_suffix(".new").replace(files[number])
        eventually(lambda: servers[number].log().count("Reloaded") > before)
        if len(keys) > 1:
            eventually(lambda: "signed with the first key" in servers[number].log().rpartition("Reloaded")[2])

    def planned(server):
        channel = world.channel(server)
        options = flight.FlightCallOptions(
            headers=[channel.authenticate_basic_token("full", password_of("full"))]
        )
        return channel.get_flight_info(command(index="shared_files"), options).endpoints[0].ticket, options

    def rows(server, ticket, options):
        return world.channel(server).do_get(ticket, options).read_all().num_rows

    first = planned(servers[0])
    try:
        for keys in ((old, new), (new, old), (new,)):
            for number in range(2):
                assert keys == (new,) or rows(servers[1 - number], *first) == 1
                change(number, *keys)
                assert rows(servers[0], *planned(servers[1])) == rows(servers[1], *planned(servers[0])) == 1
        with world.client("admin", servers[1]) as client:
            assert [each.name for each in client.list_definitions() if each.state == "ignored"] == []
        with pytest.raises(pa.ArrowInvalid, match="another SHARDFLIGHT_SECRET"):
            rows(servers[0], first[0], options_of("full"))
        with pytest.raises(flight.FlightUnauthenticatedError, match="connect again"):
            rows(servers[0], *first)
    finally:
        servers[1].kill()
        change(0, old, new, secrets.token_hex(32))  # gives the definitions back to the session's servers
        servers[0].kill()


def test_sql_explores_only_what_the_caller_may_read(world, defined):
    world.add_user("explorer", [reads("sites")])
    with world.client("explorer") as client:
        for sql in ("SHOW TABLES", "SELECT DISTINCT table_name FROM information_schema.columns"):
            assert client.sql(sql).to_table().column(0).to_pylist() == ["sites"]
        for word in ("DESCRIBE", "SUMMARIZE", "EXPLAIN"):
            assert client.sql(f"{word} FROM sites").to_table().num_rows
            for name in ("staff-1", "Private_totals"):
                with pytest.raises(shardflight.PermissionDenied):
                    client.sql(f'{word} FROM "{name}"').to_table()
