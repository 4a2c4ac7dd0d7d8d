"""The SQLAlchemy dialect on a real index. test_sqlalchemy_versions.py runs these on SQLAlchemy 1.4 too."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from tests.security.secured import Authority
from tests.support.http_proxy import HttpProxy


@pytest.fixture(scope="module")
def engine(server3):
    engine = sa.create_engine(f"shardflight://127.0.0.1:{server3.port}", pool_pre_ping=True)
    yield engine
    engine.dispose()


@pytest.fixture(scope="module")
def table(engine, web):
    return sa.Table(web, sa.MetaData(), autoload_with=engine)


def rows(engine, statement):
    with engine.connect() as connection:
        return [tuple(row) for row in connection.execute(statement)]


def test_reflection_gives_members_as_flat_columns(engine, web):
    inspector = sa.inspect(engine)
    assert inspector.get_schema_names() == [inspector.default_schema_name] == ["main"]
    assert web in inspector.get_table_names() and f"{web}-all" not in inspector.get_table_names()
    assert f"{web}-all" in inspector.get_view_names("main") and web not in inspector.get_view_names()
    assert {it["name"]: it["type"].compile(engine.dialect) for it in inspector.get_columns(f"{web}*")} == {
        "@timestamp": "TIMESTAMPTZ",
        "n": "INTEGER",
        "bytes": "BIGINT",
        "serial": "UBIGINT",
        "took": "DOUBLE",
        "cached": "BOOLEAN",
        "message": "VARCHAR",
        "tags": "VARCHAR[]",
        "labels": "JSON",
        "place": "GEOMETRY",
        "items": "STRUCT[]",
        "http.method": "VARCHAR",
        "http.response.status": "SMALLINT",
    }
    assert [inspector.has_table(*it) for it in ([web], [f"{web}-none"], [web, "other"])] == [
        True,
        False,
        False,
    ]
    with pytest.raises(sa.exc.NoSuchTableError):
        sa.Table(f"{web}-none", sa.MetaData(), autoload_with=engine)


def test_a_whole_row(engine, table):
    with engine.connect() as connection:
        row = dict(connection.execute(table.select().where(table.c.n == 3)).one()._mapping)
    assert len(row.pop("place")) == 21
    assert row == {
        "@timestamp": datetime(2025, 1, 1, 3, 30, tzinfo=UTC),
        "n": 3,
        "bytes": 2**60 + 3,
        "serial": 2**64 - 4,
        "took": 0.3,
        "cached": False,
        "message": "fine",
        "tags": ["a", "t3"],
        "labels": {"team": "red"},
        "items": [{"sku": "x"}],
        "http.method": "GET",
        "http.response.status": 200,
    }


CONDITIONS = [
    (lambda c: c["http.response.status"].in_([500, 503]) & (c["http.method"] == "GET"), [0, 30]),
    (lambda c: c["@timestamp"] > datetime(2025, 1, 3, 18), [58, 59]),
    (lambda c: c["@timestamp"] == datetime(2025, 1, 1, 4, 30, tzinfo=timezone(timedelta(hours=2))), [2]),
    (lambda c: (sa.cast(c["@timestamp"], sa.Date) == date(2025, 1, 2)) & (c.n < 22), [20, 21]),
    (lambda c: c.serial == 2**64 - 6, [5]),
    (lambda c: c.bytes == 2**60 + 9, [9]),
    (lambda c: sa.cast(c.took, sa.Float) == 0.7, [7]),
    (lambda c: sa.cast(c.took / 1000, sa.Numeric) == Decimal("0.0007"), [7]),
    (lambda c: c.message == "Slow: 100% of 'it'?", [7]),
    (lambda c: c.message == "' OR true --", []),
    (lambda c: c.message.match("SLOW"), [7]),
    (lambda c: ~c.message.not_ilike("slow: 100/%%", escape="/"), [7]),
    (lambda c: c.message.regexp_match("^s.*[0-9]", flags="i"), [7]),
    (lambda c: c.message.regexp_replace("[a-z]", "", flags="g") == "S: 100%  ''?", [7]),
    (lambda c: c.tags[2] == "t4", [4]),
    (lambda c: c.cached & (c.n < 3), [0, 2]),
    (lambda c: c.n.in_([]), []),
]


@pytest.mark.parametrize(("condition", "expected"), CONDITIONS)
def test_values_mean_the_same_as_parameters_and_as_literals(engine, table, condition, expected):
    statement = sa.select(table.c.n).where(condition(table.c)).order_by(table.c.n)
    written = str(statement.compile(engine, compile_kwargs={"literal_binds": True}))
    with engine.connect() as connection:
        assert connection.execute(statement).scalars().all() == expected
        assert connection.exec_driver_sql(written).scalars().all() == expected


def test_flat_columns_pass_through_subqueries_schemas_and_the_orm(engine, web):
    table = sa.Table(web, sa.MetaData(schema="main"), autoload_with=engine)
    inner = sa.select(table.c["http.method"], table.c.n).order_by(table.c.n).offset(57).subquery()
    method = inner.c["http.method"]
    counts = sa.select(method, sa.func.count()).group_by(method).order_by(method)
    assert rows(engine, counts) == [("GET", 1), ("POST", 2)]

    class Request:
        pass

    orm.registry().map_imperatively(
        Request, table, properties={"method": table.c["http.method"]}, primary_key=[table.c.n]
    )
    with orm.Session(engine) as session:
        assert session.get(Request, 4).method == "POST"
        assert session.query(Request).filter_by(method="GET").count() == 20


def test_a_label_does_not_hide_the_member_that_it_is_named_after(engine, table):
    """Superset names a chart's axis after its column, and filters by the column."""
    status = sa.column("http.response.status")
    hundreds = status - 100
    counts = sa.select(hundreds.label(status.name), sa.func.count()).where(status >= 500).group_by(hundreds)
    one = sa.select(sa.literal(1).label("one")).subquery()
    for source in (table, table.join(one, sa.true())):
        assert rows(engine, counts.select_from(source)) == [(400, 6)]


def test_pandas(engine, web):
    whole = pd.read_sql(web, engine).sort_values("n")
    assert whole["http.response.status"].tolist() == [200 if n % 10 else 500 for n in range(60)]
    assert whole["serial"].tolist() == [2**64 - 1 - n for n in range(60)]
    assert whole["@timestamp"].iloc[1] == pd.Timestamp("2025-01-01T01:30Z")
    total = pd.read_sql(f'SELECT sum(bytes) AS total FROM "{web}" WHERE n < ?', engine, params=(3,))
    assert total["total"].tolist() == [3 * 2**60 + 3]
    named = sa.text(f'SELECT n FROM "{web}" WHERE n >= :low ORDER BY n')
    pieces = pd.read_sql(named, engine, params={"low": 55}, chunksize=2)
    assert [each["n"].tolist() for each in pieces] == [[55, 56], [57, 58], [59]]


def test_a_row_may_pass_the_drivers_default_size(engine):
    parts = ", ".join(f"repeat('{n}', 3000000)" for n in range(6))
    assert [len(each) for each in rows(engine, sa.text(f"SELECT {parts}"))[0]] == [3_000_000] * 6


@pytest.mark.parametrize(
    ("statement", "kind", "message"),
    [
        ('SELECT byts FROM "{}"', sa.exc.ProgrammingError, r"^There is no column 'byts'[^:]*'bytes'\.$"),
        ('SELECT CAST(message AS INT) FROM "{}"', sa.exc.ProgrammingError, "^Conversion Error"),
        ('DELETE FROM "{}"', sa.exc.ProgrammingError, "SELECT"),
        ("SELECT DATE '12000-01-01' AS far", sa.exc.DataError, "^'far' holds"),
    ],
)
def test_an_error_has_its_cause_and_leaves_the_connection_usable(engine, web, statement, kind, message):
    with engine.connect() as connection:
        with pytest.raises(kind) as raised:
            connection.exec_driver_sql(statement.format(web)).all()
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    with pytest.raises(type(raised.value.orig), match=message):
        raise raised.value.orig


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "needs a server"),
        ("{}/logs", "no database 'logs'"),
        ("{}?token=hidden", "connect_args"),
        ("{}?tls=maybe", "tls cannot be"),
        ("{}?timeout=-1", "timeout cannot be"),
        ("{}?ca=nowhere.pem", "Cannot read"),
        ("{}?cert=a.pem", "go together"),
        (":hidden@{}", "without a user"),
    ],
)
def test_a_bad_url_is_refused(server3, rest, message):
    with pytest.raises(sa.exc.SQLAlchemyError, match=message) as raised:
        sa.create_engine("shardflight://" + rest.format(f"127.0.0.1:{server3.port}")).connect()
    assert "hidden" not in str(raised.value)


@pytest.mark.full
def test_credentials_and_mutual_tls(node3, web, start_server, tmp_path):
    authority, stranger = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    cert, key = authority.issue("client")
    files = {"ca": str(authority.path), "cert": str(cert), "key": str(key)}
    with HttpProxy(node3.url, users={"account": "a", "reader": "p@ss:wörd/"}) as proxy:
        flags = ["--auth", "--cluster-user=account", "--tls-client-ca", authority.path]
        env = {"SHARDFLIGHT_CLUSTER_PASSWORD": "a"}
        server = start_server(proxy.url, flags=flags, env=env, tls=authority.issue("server"))

        def count(user="reader", password="p@ss:wörd/", query=files, **connect_args):
            url = sa.engine.URL.create("shardflight", user, password, "127.0.0.1", server.port, query=query)
            engine = sa.create_engine(url, connect_args=connect_args, poolclass=sa.pool.NullPool)
            return rows(engine, sa.text(f'SELECT count(*) FROM "{web}"'))

        assert count() == [(60,)]
        for wrong, message in (
            ({"password": "guess"}, "credentials"),
            ({"user": None, "password": None}, "needs your credentials"),
            ({"query": files | {"ca": str(stranger.path)}}, "unknown authority"),
            ({"query": {"tls": "true"}}, "unknown authority"),
            ({"query": {"ca": files["ca"]}}, "Unavailable"),
        ):
            with pytest.raises(sa.exc.DBAPIError, match=message):
                count(**wrong)
        for option, header in (("token", "Bearer abc"), ("api_key", "ApiKey abc")):
            with pytest.raises(sa.exc.DBAPIError, match="credentials"):
                count(None, None, **{option: "abc"})
            assert header in {each.headers.get("authorization") for each in proxy.requests}
