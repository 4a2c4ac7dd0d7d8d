"""Random conditions and statements over the fields of `world`."""

from tests.query.world import ADDRESSES, DATES, FIELDS, LISTS, NANOS, TEXTS, WORDS

TIMES = ["millis", "nanos", "dated"]
NUMBERS = ["i8", "i32", "i64", "u64", "f16", "f32", "f64", "scaled", "defaulted", "lenient", "points_only"]
NUMBERS += ["n_taker", "shop.size", "same_i64", "id"]
STRINGS = [name for name, (_, values) in FIELDS.items() if values is TEXTS and name not in LISTS]
STRINGS += ["body", "team", "_id", "_index"]
SORTABLE = [*NUMBERS, *STRINGS, *TIMES, "flag"]
# Addresses, and lists that are not in as_list(), mean more here than in DuckDB; they have their own duels.
_ADDRESS_TEXT = "CAST(ip AS VARCHAR)"
_ORDERS = ["=", "=", "!=", "<", "<=", ">", ">="]


def quoted(text):
    return "'" + str(text).replace("'", "''") + "'"


def condition(random, depth=2):
    lot = random.random()
    if depth and lot < 0.3:
        parts = (condition(random, depth - 1) for _ in range(random.randint(2, 3)))
        return "(" + random.choice([" AND ", " OR "]).join(parts) + ")"
    if lot < 0.42:
        return f"NOT ({condition(random, max(0, depth - 1))})"
    return comparison(random, random.choice([*SORTABLE, *TIMES, *LISTS, _ADDRESS_TEXT]))


def comparison(random, name):
    if name in LISTS:
        value = quoted(random.choice(TEXTS)) if name == "tags" else _number(random, "i8")
        forms = ["list_contains({0}, {1})", "{1} = ANY({0})", "{0} = [{1}]", "{2} IS NULL", "{2} IS NOT NULL"]
        forms += ["{2}[1] = {1}", "len({2}) = 0", "{1} IN {2}"]
        return random.choice(forms).format(name, value, f"as_list({name})")

    def value():
        return "NULL" if random.random() < 0.03 else _literal(random, name)

    negation = random.choice(["", "", "NOT "])
    forms = [
        *[lambda: f"{name} {random.choice(_ORDERS)} {value()}"] * 5,
        lambda: f"{value()} {random.choice(_ORDERS)} {name}",
        lambda: f"{name} {negation}BETWEEN {value()} AND {value()}",
        *[lambda: f"{name} {negation}IN ({', '.join(value() for _ in range(random.choice([1, 2, 3, 50])))})"]
        * 2,
        lambda: f"{name} IS {negation}NULL",
        lambda: f"{name} IS {negation}DISTINCT FROM {value()}",
        lambda: f"coalesce({name}, {value()}) = {value()}",
    ]
    if name in (*STRINGS, _ADDRESS_TEXT):
        pattern = quoted(
            "".join(random.choices([*"%%%__aAb*?\\", "abc", "😀", "big", "10."], k=random.randint(1, 3)))
        )
        forms += [lambda: f"{name} {negation}{random.choice(['LIKE', 'LIKE', 'ILIKE'])} {pattern}"] * 3
        forms += [lambda: f"{random.choice(['starts_with', 'ends_with', 'contains'])}({name}, {value()})"] * 2
        forms += [
            lambda: f"{name} {negation}LIKE {pattern} ESCAPE 'a'",
            lambda: f"{name} = {value()} COLLATE nocase",
        ]
    if name == "flag":
        forms += [lambda: name, lambda: f"{name} IS {negation}{random.choice(['TRUE', 'FALSE'])}"] * 3
    return random.choice(forms)()


def _literal(random, name):
    if name == "flag":
        return random.choice(["true", "false", "1", "'true'"])
    if name in TIMES:
        text = random.choice(
            [*DATES, *NANOS, "2024-02-29", "1969-12-31 23:59:59.9995", "2024-02-29 00:00:00.0005"]
        )
        kind = random.choice(["", "", "TIMESTAMP ", "TIMESTAMPTZ ", "DATE ", "TIMESTAMP_NS "])
        return f"{kind}{quoted(text)}" + (" - INTERVAL 1 DAY" if kind and random.random() < 0.2 else "")
    if name in NUMBERS:
        return _number(random, name)
    own = {"_id": ["1", "2", "19", "2001", "01", ""], "team": ["red", "blue", "r*"], "body": WORDS}
    own[_ADDRESS_TEXT] = ADDRESSES
    return quoted(random.choice(own.get(name) or FIELDS.get(name, (None, TEXTS))[1]))


def _number(random, name):
    values = FIELDS.get(name, FIELDS["i64"])[1] if random.random() < 0.8 else FIELDS["f64"][1]
    value = random.choice([each for each in values if not isinstance(each, str)])
    if random.random() < 0.25:
        value += random.choice([1, -1, 0.5, -0.004, 1e-9])
    forms = ["{}"] * 8 + ["'{}'", "({})::DOUBLE", "({})::FLOAT", "({} + 0)", "'inf'::DOUBLE", "'nan'::DOUBLE"]
    return random.choice(forms).format(value)


_KEYS = [
    *(
        "word",
        "capped",
        "folded",
        "flag",
        "i8",
        "u64",
        "f32",
        "millis",
        "nanos",
        "shop.city",
        "team",
        "as_list(tags)",
        "shop",
    ),
    *(
        "date_trunc('day', millis)",
        "time_bucket(INTERVAL 6 HOUR, millis)",
        "year(nanos)",
        "CAST(dated AS DATE)",
    ),
    *("lower(word)", "id % 7", "id // 500", "defaulted > 2", "coalesce(filled, 'none')", "length(title)"),
    *(
        "CASE WHEN i64 > 0 THEN 'up' WHEN i64 < 0 THEN 'down' END",
        "i64::HUGEINT * 2",
        "millis - dated",
        "_index",
    ),
]
_SUMMED = [
    "id",
    "i8",
    "i64",
    "u64",
    "scaled",
    "f16",
    "defaulted",
    "shop.size",
    "id * 0.25",
    "length(word)",
    "flag",
]


def _aggregate(random):
    summed, anything = random.choice(_SUMMED), random.choice([*SORTABLE, *_KEYS])
    call = random.choice(
        [
            *("count(*)", f"count({anything})", f"count(DISTINCT {anything})"),
            *(f"min({anything})", f"max({anything})", f"sum({summed})", f"avg({summed})"),
            *(
                "sum(DISTINCT defaulted)",
                "avg(DISTINCT n_taker)",
                "median(id)",
                "arg_max(word, id)",
                "avg(dated)",
            ),
        ][: random.choice([9, 9, 9, 13])]
    )
    if random.random() < 0.15:
        call += f" FILTER (WHERE {condition(random, 0)})"
    return random.choice(["{}"] * 6 + ["{} IS NULL", "coalesce({}, NULL)"]).format(call)


def _ordered(random, keys):
    ways = ["", "", " DESC", " DESC", " ASC NULLS LAST", " DESC NULLS FIRST"]
    return "ORDER BY " + ", ".join(f"{key}{random.choice(ways)}" for key in keys)


def _cut(random):
    count = random.choice([0, 1, 5, 40, 5000])
    return random.choice(["", f" LIMIT {count}", f" LIMIT {count}", f" LIMIT {count} OFFSET 3", " OFFSET 20"])


def view_and_statements(random):
    """A grouping SELECT from `{t}`, and then some that ask for less of the same."""
    where = condition(random, 0) if random.random() < 0.6 else "true"
    plain = random.choice(["word", "capped", "i8", "f32", "millis", "flag"])
    keys = list(dict.fromkeys([plain, *random.sample(_KEYS, 2)]))
    aggregates = [_aggregate(random) for _ in range(3)]

    def select(keys, aggregates, where):
        grouping = f"GROUP BY {', '.join(map(str, range(1, len(keys) + 1)))}" if keys else ""
        return f"SELECT {', '.join([*keys, *aggregates])} FROM {{t}} WHERE {where} {grouping}"

    return [
        select(keys, aggregates, where),
        select(keys[1:], aggregates[1:], where),
        select([], aggregates, f"{comparison(random, plain)} AND {where}"),
        select([f"CAST({random.choice(keys)} AS VARCHAR)"], ["count(*)"], where),
    ]


def statement(random):
    """A SELECT from `{t}` whose rows have one possible order, or else no ORDER BY at all."""
    where = f"WHERE {condition(random, 1)}" if random.random() < 0.6 else ""
    keys = random.sample(_KEYS, random.choice([1, 1, 2]))
    aggregates = [_aggregate(random) for _ in range(random.randint(1, 3))]
    named = ", ".join(f"{key} AS key{i}" for i, key in enumerate(keys))
    aliases = [f"key{i}" for i in range(len(keys))]
    positions = [str(i + 1) for i in range(len(keys))]
    grouping = ", ".join(random.choice([keys, aliases, positions, ["ALL"]]))
    having = random.choice(["", "", "HAVING count(*) > 5", "HAVING max(id) % 2 = 0 OR min(i8) IS NULL"])
    order = _ordered(random, [*random.choice([[], ["count(*)"]]), *random.choice([keys, aliases, positions])])
    columns = random.sample([*SORTABLE, *_KEYS], 3)
    by_row = _ordered(random, [*random.sample(SORTABLE, random.randint(0, 2)), "id"])
    other = condition(random, 0)
    side = random.choice(["", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
    combine = random.choice(["UNION ALL", "EXCEPT"])
    small = f"(SELECT id AS other_id, i8 AS other FROM {{t}} WHERE {other})"
    grouped = f"SELECT {named}, {', '.join(aggregates)} FROM {{t}} {where} GROUP BY {grouping} {having}"
    return random.choice(
        [
            *[f"SELECT {', '.join(aggregates)} FROM {{t}} {where}"] * 2,
            *[grouped, f"{grouped} {order}{_cut(random)}"] * 2,
            f"SELECT DISTINCT {named} FROM {{t}} {where}",
            f"SELECT {', '.join(columns)} FROM {{t}} {where}",
            *[f"SELECT {', '.join(columns)} FROM {{t}} AS x {where} {by_row}{_cut(random)}"] * 2,
            f"SELECT id, {keys[0]} FROM {{t}} {side} JOIN {small} AS y ON id = other_id + 1 {where}",
            f"SELECT a.id, b.word FROM {{t}} a {random.choice(['', 'LEFT', 'RIGHT', 'FULL'])} JOIN {{t}} b "
            f"ON a.id = b.id + 2 WHERE {comparison(random, 'i8').replace('i8', random.choice('ab') + '.i8')}",
            f"WITH few AS (SELECT * FROM {{t}} {where}) SELECT count(*), max(word) FROM few WHERE id % 2 = 0",
            f"SELECT id FROM {{t}} WHERE {other} AND defaulted IN (SELECT n_taker FROM {{t}} {where})",
            f"SELECT id FROM {{t}} {where} {combine} SELECT id FROM {{t}} WHERE {other}",
            f"SELECT id, row_number() OVER (PARTITION BY {keys[0]} ORDER BY id) FROM {{t}} {where}",
        ]
    )
