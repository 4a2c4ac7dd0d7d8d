"""Reads that must give the same table from disk and over REST."""

import pyarrow as pa

import shardflight

PATHS = ("local", "rest")


def read(server, index, **request):
    """The table in the order of `_id`, if it has that column."""
    with shardflight.connect(server.uri) as client:
        table = client.scan(getattr(index, "name", index), **request).to_table()
    table.validate(full=True)
    return table.sort_by("_id") if "_id" in table.column_names else table


def read_both(server, index, columns=("*",), **request):
    """Checks that disk and REST agree, and returns their table with `_id` first."""
    local, rest = (read(server, index, columns=["_id", *columns], read=path, **request) for path in PATHS)
    assert local.shape == rest.shape, f"{local.shape} from disk, {rest.shape} over REST"
    for ours, theirs in zip(local.schema, rest.schema, strict=True):
        assert ours == theirs, f"{ours} from disk, {theirs} over REST"
        if not local[ours.name].equals(rest[ours.name]):
            pairs = zip(plain(local[ours.name]).to_pylist(), plain(rest[ours.name]).to_pylist(), strict=True)
            differing = [pair for pair in pairs if pair[0] != pair[1]]
            raise AssertionError(f"{ours.name!r} from disk and over REST: {differing[:3]}")
    return local


def column(server, index, name, **request):
    """One column's values on both paths, in the order of `_id`."""
    return read_both(server, index, [name], **request)[name].to_pylist()


def explain(server, index, **request):
    with shardflight.connect(server.uri) as client:
        return client.scan(getattr(index, "name", index), **request).explain()


def plain(values):
    """With times as integers, which Python holds to the nanosecond and in any year."""

    def plain_type(kind):
        if pa.types.is_struct(kind):
            return pa.struct({member.name: plain_type(member.type) for member in kind})
        if pa.types.is_list(kind):
            return pa.list_(plain_type(kind.value_type))
        return pa.int64() if pa.types.is_timestamp(kind) else pa.string() if kind == pa.json_() else kind

    return values.cast(plain_type(values.type))
