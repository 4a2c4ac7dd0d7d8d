"""Discovery for one caller: the server's account finds the shards, and the caller's search bounds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.callers import Identity
from flight_server.connectors.cluster.api.connection import Connection, Forbidden, Unidentified
from flight_server.connectors.cluster.api.discovery import (
    AccountDiscovery,
    Discovery,
    checked_expression,
)
from flight_server.connectors.cluster.api.freshness import in_chunks
from flight_server.connectors.cluster.api.pipelines import with_pipeline_filter
from flight_server.connectors.cluster.api.redaction import redacted
from flight_server.connectors.cluster.api.rights import SearchVisibility, survey
from flight_server.connectors.cluster.api.search import Searcher
from flight_server.index.topology import Copy, Index, Shard, Target
from shardflight.errors import InvalidRequest, NotFound, PermissionDenied, Unavailable

_SHOWS_NOTHING = (
    "a search shows the caller none of its documents; unless it is a system index, refresh it first"
)


class AuthorizedDiscovery(Discovery):
    """The cluster as one caller sees it. `allowed` keeps the indexes that they may search."""

    def __init__(
        self,
        account: AccountDiscovery,
        connection: Connection,
        caller: Identity,
        allowed: Callable[[Iterable[str]], set[str]],
    ) -> None:
        self.connection = connection
        self.shows_counts = not caller.restriction
        self._account = account
        self._caller = caller
        self._allowed = allowed

    def resolve(self, expression: str, only_shard: int | None = None) -> Target:
        expression = checked_expression(expression)
        for _ in range(2):  # an index may come or go between the two looks
            seen = survey(self.connection, expression, documents=not self._caller.restriction)
            if not seen.shards:  # there are none, or the cluster has left them out in silence
                if "*" not in expression and expression != "_all":
                    raise PermissionDenied(f"The cluster does not let you search {expression!r}.")
                raise NotFound(f"No open index matches {expression!r}.")
            target = self._searched(expression, only_shard, seen)
            indexes = list(target.indexes)
            if only_shard is not None or seen.shards <= _shard_count(target):
                break
        else:
            raise _unseen(expression)
        if not indexes:
            raise NotFound(f"No open index matches {expression!r}.")
        if self._caller.restriction:
            shown = tuple(self._restricted(expression, indexes))
        else:
            shown = tuple(
                index if index.name in seen.showing else replace(index, withheld=_SHOWS_NOTHING)
                for index in indexes
            )
        return with_pipeline_filter(self.connection, self._account.engine(), replace(target, indexes=shown))

    def describe(self, expression: str) -> dict[str, replies.Described]:
        try:
            with _as_server(expression):
                described = self._account.describe(expression)
        except (NotFound, InvalidRequest):
            # Only one who may search a name learns that it is missing or closed.
            if not survey(self.connection, expression, documents=False).shards:
                return {}  # left out in silence, as it would be if it were there
            raise
        allowed = self._allowed(described)
        if len(allowed) < len(described) and not all("*" in part for part in expression.split(",")):
            survey(self.connection, expression, documents=False)
        # An alias or a data stream with a forbidden index is forbidden too.
        others = [described[name] for name in described.keys() - allowed]
        refused = {name for each in others for name in (*each.aliases, each.data_stream)}
        kept = {
            name: replace(
                each,
                aliases={it: raw for it, raw in each.aliases.items() if it not in refused},
                data_stream=None if each.data_stream in refused else each.data_stream,
            )
            for name, each in described.items()
            if name in allowed
        }
        shown = redacted(self.connection, {name: described[name] for name in kept}, self._caller.rules)
        return {name: replace(each, mappings=shown[name].mappings) for name, each in kept.items()}

    def sees_all_of(self, expression: str) -> bool:
        try:
            indexes = self._account.resolve(expression).indexes
            showing = survey(self.connection, checked_expression(expression), documents=True).showing
        except NotFound:
            return not self._caller.restriction
        except (PermissionDenied, InvalidRequest, Unavailable):
            return False
        filled = {index.name for index in indexes if any(shard.documents for shard in index.shards)}
        return not self._caller.restriction and filled <= showing

    def _searched(self, expression: str, only_shard: int | None, seen: SearchVisibility) -> Target:
        """Returns what the caller's search of the expression reads."""
        refused: set[str] = set()

        def among(names: set[str]) -> set[str]:
            kept = (names & seen.showing) | self._allowed(names - seen.showing)
            refused.update(names - kept)
            return kept

        with _as_server(expression):
            target = self._account.resolve_among(among, expression, only_shard)
        if not (refused and target.indexes):
            return target
        # Where the plugin leaves indexes out in silence, it names the rest and so loses their aliases.
        if only_shard is None and seen.shards > _shard_count(target):
            with _as_server(expression):
                names = in_chunks(index.name for index in target.indexes)
                parts = [self._account.resolve_among(among, each, None) for each in names]
            nodes = {id_: node for part in parts for id_, node in part.nodes.items()}
            return replace(target, indexes=tuple(it for part in parts for it in part.indexes), nodes=nodes)
        indexes = (
            replace(index, alias_filter=None) if self._shows_past_filter(expression, index) else index
            for index in target.indexes
        )
        return replace(target, indexes=tuple(indexes))

    def _shows_past_filter(self, expression: str, index: Index) -> bool:
        if index.alias_filter is None:
            return False
        outside = {"filter": {"term": {"_index": index.name}}, "must_not": msgspec.Raw(index.alias_filter)}
        body = {"size": 0, "terminate_after": 1, "query": {"bool": outside}}
        return bool(Searcher(self.connection, self._account.engine).search(expression, body).total)

    def _restricted(self, expression: str, indexes: list[Index]) -> Iterator[Index]:
        """Yields the indexes with no count, size, sequence number or filter, which tell of hidden rows."""
        described = self.describe(expression)
        for index in indexes:
            if index.name not in described:
                raise Unavailable("The indexes changed while the read was planned; try again.")
            shards = tuple(
                Shard(each.index, each.number, tuple(Copy(copy.node, copy.primary) for copy in each.copies))
                for each in index.shards
            )
            yield replace(
                index,
                definition=described[index.name].definition,
                reached_by=index.reached_by if index.alias_filter is None else expression,
                alias_filter=None,
                shards=shards,
                withheld=self._caller.restriction,
            )


def _shard_count(target: Target) -> int:
    return sum(len(index.shards) for index in target.indexes)


@contextmanager
def _as_server(expression: str) -> Iterator[None]:
    """Rewords refusals of the server's account, so that callers do not take them for their own."""
    try:
        yield
    except Forbidden:
        raise _unseen(expression) from None
    except Unidentified:
        raise Unavailable("The cluster refused the server's own credentials; mend them.") from None


def _unseen(expression: str) -> PermissionDenied:
    return PermissionDenied(
        f"The server's own account cannot see all of {expression!r}; extend its role to those indexes."
    )
