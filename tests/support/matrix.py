"""Which tests run on which engine, and why the others cannot.

Tests are named by the start of their id, with the engine's version left out of it.
"""

from flight_server.demo.engine import LATEST
from tests.support.nodes import VERSIONS

ES7, ES8, ES9 = ELASTICSEARCH = ("7.17.28", "8.19.4", "9.1.4")

# One duel of each kind, which CI runs on every engine.
SHORT = (
    "tests/changes/test_model.py::test_followers_equal_the_model[1]",
    "tests/engines/test_disk.py::test_snapshots",
    "tests/query/test_aggregation.py::test_every_engines",
    "tests/query/test_dsl.py::test_random_queries_find_the_ids_that_the_cluster_finds",
    "tests/values/test_duel.py::test_disk_rest_and_model_agree[0]",
    "tests/write/test_round_trip.py::test_random_tables_read_back_equal[0]",
)
# The newest of each engine also runs the tests of what is peculiar to it.
_SHORT_ADDS = {
    ES9: ("tests/engines/", "tests/security/test_elasticsearch.py"),
    "3.8.0": ("tests/engines/",),
}
_WHOLE = (
    "tests/changes/",
    "tests/engines/",
    "tests/query/test_aggregation.py::test_every_engines",
    "tests/query/test_dsl.py",
    "tests/query/test_duels.py",
    "tests/repository/test_duel.py",
    "tests/security/test_elasticsearch.py",
    "tests/values/",
    "tests/write/test_round_trip.py",
)
# What these test lies above the reading of shards, which other tests compare on every engine.
_ANY_ENGINE = (
    "tests/acceleration/test_addresses",
    "tests/acceleration/test_covering",
    "tests/acceleration/test_definitions",
    "tests/acceleration/test_files",
    "tests/acceleration/test_skipping",
    "tests/acceleration/test_views",
    "tests/client/",
    "tests/spatial/test_sql",
)

# Elastic publishes its archives for tests without the modules of these types.
_X_PACK_TYPES = {"constant_keyword", "unsigned_long", "wildcard", "geo_shape", "flat_object"}
_EXTRA_TYPES = {"scaled_float", "match_only_text", "search_as_you_type", "token_count", "join"}

# A reason, the engines for which it holds, and the tests that it rules out.
_INAPPLICABLE = [
    (
        "the test node lacks the module of a field type",
        ELASTICSEARCH,
        (
            "tests/values/test_columns.py::test_aliases_and_constants_inside_an_object",
            "tests/values/test_columns.py::test_the_other_types",
            "tests/values/test_drift.py::test_a_tightened_mapping_keeps_the_values_that_it_took_before",
            "tests/values/test_empty_fields.py::test_a_field_that_is_named_or_used_is_always_there",
            "tests/values/test_empty_fields.py::test_a_misspelled_field_to_keep_is_refused",
            "tests/values/test_empty_fields.py::test_a_saved_schema_decides",
            "tests/values/test_empty_fields.py::test_a_star_in_sql_drops_them_too",
            "tests/values/test_empty_fields.py::test_keep_and_drop_decide_whatever_the_number",
            "tests/values/test_empty_fields.py::test_many_empty_fields_are_dropped_at_any_depth",
            "tests/values/test_reports.py::test_newer_types",
            "tests/values/test_reports.py::test_shapes_in_either_notation",
            "tests/values/test_targets.py::test_mappings_that_differ_merge",
        ),
    ),
    (
        "the test node lacks the routes of data streams",
        ELASTICSEARCH,
        ("tests/values/test_reports.py::test_a_data_stream",),
    ),
    (
        "the test node has no scripts",
        ELASTICSEARCH,
        ("tests/query/test_dsl.py::test_what_needs_the_cluster_goes_to_rest",),
    ),
    (
        "only OpenSearch has these codecs",
        ELASTICSEARCH,
        (
            "tests/values/test_storage.py::test_stock_codecs_with_a_sorted_index[lz4]",
            "tests/values/test_storage.py::test_stock_codecs_with_a_sorted_index[zlib]",
        ),
    ),
    (
        "the engine treats these malformed points otherwise",
        ELASTICSEARCH,
        (
            "tests/values/test_drift.py::test_lists_of_points_are_read_where_the_cluster_indexes_them",
            "tests/values/test_storage.py::test_what_the_cluster_accepts_although_it_is_not_json",
        ),
    ),
]


def missing_types(version):
    """The field types that a test node of this version cannot map."""
    if version not in ELASTICSEARCH:
        return set()
    return _X_PACK_TYPES if version == ES7 else _X_PACK_TYPES | _EXTRA_TYPES


def unsupported_words(version):
    """Patterns for what a drawn mapping or value must not hold: those types, and others' spellings."""
    words = missing_types(version) | ({"rfc3339_lenient"} if version in ELASTICSEARCH else set())
    # Version 7 takes no point in GeoJSON, and few negative epochs.
    words |= {"coordinates", r'^timestamp.* "?-[\d.]+"?$'} if version == ES7 else set()
    # From version 8, half of a surrogate pair is indexed as a question mark, and weeks begin on Sunday.
    return words | ({"geohash", r"\\ud800", "YYYY"} if version in (ES8, ES9) else set())


def form(name, version):
    """The tests of an engine's "short" or "whole" form."""
    if name == "short":
        return (*SHORT, *_SHORT_ADDS.get(version, ()))
    return ("tests/",) if version in VERSIONS else _WHOLE


def without_version(test, version):
    return test.replace(f"[{version}]", "").replace(f"{version}-", "").replace(f"-{version}", "")


def why_not(test, version):
    """Why a test does not apply to an engine, or None if it does."""
    if version != LATEST and test.startswith(_ANY_ENGINE):
        return "the engine does not bear on them"
    reasons = (
        why for why, versions, tests in _INAPPLICABLE if version in versions and test.startswith(tests)
    )
    return next(reasons, None)
