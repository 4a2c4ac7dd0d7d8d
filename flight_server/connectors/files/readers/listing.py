"""Lists a collection, entering only the folders that its prefix, its template and a condition leave."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from operator import attrgetter

from flight_server.connectors.files.readers.keys import Layout, Texts, checked_path, matcher
from flight_server.connectors.files.readers.lakes import check_no_table
from flight_server.storage.stores import Entry, Store, is_hidden_folder, side_by_side
from shardflight.errors import InvalidRequest
from shardflight.formats.folders import is_hidden
from shardflight.protocol.collection import ExternalCollection

MAX_FILES = 2_000_000

# Of some folders and what they spell, which may hold a row that is wanted.
FolderTest = Callable[[Sequence[str], Sequence[Texts]], Sequence[bool]]


@dataclass
class Listing:
    """The files of a collection. `texts` has the columns that the path of each of `entries` spells."""

    entries: list[Entry] = field(default_factory=list)
    texts: list[Texts] = field(default_factory=list)
    files: int = 0
    bytes: int = 0
    pruned_folders: int = 0
    hidden: int = 0
    repeated: int = 0  # links to files that the collection has anyway
    misfits: list[str] = field(default_factory=list)  # what the template leaves out
    example: str = ""  # a whole key


def list_files(
    store: Store,
    definition: ExternalCollection,
    columns: Collection[str] = (),
    test: FolderTest | None = None,
) -> Listing:
    """Lists a collection's files. `test` prunes folders by the `columns` that their paths spell."""
    layout, listing = Layout(definition.template), Listing()
    prefix = checked_path(definition.prefix, "prefix")
    start = prefix[: prefix.rfind("/") + 1]
    found: list[Entry] = []
    seen: list[str] = []
    level = [start]

    def enter(folder: str) -> tuple[list[Entry], list[str]]:
        depth = folder.count("/")
        undecided = any(name not in (layout.of_folder(folder) or {}) for name in columns)
        narrows = len(folder) < len(prefix) or any("{" not in part for part in layout.parts[depth:-1])
        return store.listed(folder, recursive=not (undecided or narrows))

    while level:
        below: list[str] = []
        for files, folders in side_by_side(store, enter, level):
            found += [entry for entry in files if entry.key.startswith(prefix)] if prefix else files
            below += (each for each in folders if each.startswith(prefix) and not is_hidden_folder(each))
            seen += (*folders, *map(attrgetter("key"), files))
        if len(found) > MAX_FILES:
            raise InvalidRequest(f"The collection has over {MAX_FILES:,} files; narrow it by a 'prefix'.")
        listing.misfits += (folder for folder in below if layout.of_folder(folder) is None)
        level = [folder for folder in below if layout.of_folder(folder) is not None]
        if test is not None and level:
            wanted = test(level, [layout.of_folder(folder) or {} for folder in level])
            listing.pruned_folders += wanted.count(False)
            level = [folder for folder, is_wanted in zip(level, wanted, strict=True) if is_wanted]
    if not found and not listing.pruned_folders:
        store.check_exists()
    _choose(listing, sorted(found, key=attrgetter("key")), store.key_prefix, len(start), definition, layout)
    if store.linked:
        own = Listing()
        # A condition may have kept the listing from a file's own folder, so its key is judged by itself.
        keys = sorted({key for key in store.linked.values() if key.startswith(prefix) and key[0] != "/"})
        _choose(own, [Entry(key, 1, 0) for key in keys], store.key_prefix, len(start), definition, layout)
        _drop_repeats(listing, store.linked, {entry.key for entry in own.entries})
    # Iceberg's log is told by the names in its folder, which a template keeps the listing out of.
    unentered = [folder for folder in listing.misfits if f"/{folder}".endswith("/metadata/")]
    for files, _ in side_by_side(store, partial(store.listed, recursive=False), unentered):
        seen += map(attrgetter("key"), files)
    check_no_table(listing.entries, seen)
    return listing


def _drop_repeats(listing: Listing, linked: Mapping[str, str], taken: set[str]) -> None:
    """Leaves each file once: under its own key if that is `taken`, or else by the link that spells most."""
    kept = [True] * len(listing.entries)
    for at in sorted(range(len(kept)), key=lambda at: -len(listing.texts[at])):
        if (target := linked.get(listing.entries[at].key)) is not None:
            kept[at] = target not in taken
            taken.add(target)
    listing.repeated = kept.count(False)
    listing.entries, listing.texts = [*compress(listing.entries, kept)], [*compress(listing.texts, kept)]


def _choose(
    listing: Listing,
    found: list[Entry],
    above: str,
    skipped: int,
    definition: ExternalCollection,
    layout: Layout,
) -> None:
    listing.files, listing.bytes = len(found), sum([entry.size for entry in found if entry.size > 0])
    listing.example = above + found[-1].key if found else ""
    if definition.include:
        is_included = matcher(definition.include)
        found = [entry for entry in found if is_included(above + entry.key)]
    if definition.exclude:
        is_excluded = matcher(definition.exclude)
        found = [entry for entry in found if not is_excluded(above + entry.key)]
    keeps_empty, last = definition.format == "parquet", None
    for entry in found:
        folder, slash, name = entry.key.rpartition("/")
        if folder != last:  # what holds for a whole folder is found once for each run of its files
            last, in_hiding = folder, any(map(is_hidden, folder[skipped:].split("/")))
            shared = layout.of_folder(folder + slash) if layout.ends_above(folder + slash) else None
        if in_hiding or is_hidden(name):
            listing.hidden += 1
        elif (texts := layout.of_file(entry.key) if shared is None else shared) is None:
            listing.misfits.append(entry.key)
        elif entry.size or keeps_empty:
            listing.entries.append(entry)
            listing.texts.append(texts)
