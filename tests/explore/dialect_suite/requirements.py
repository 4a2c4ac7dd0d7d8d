"""Which optional parts of SQLAlchemy's suite apply."""

from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements


class Requirements(SuiteRequirements):
    array_type = ctes = ctes_with_values = except_ = intersect = exclusions.open()
    date_historic = datetime_historic = datetime_literals = datetime_timezone = exclusions.open()
    fetch_first = fetch_no_order_by = order_by_label_with_expression = exclusions.open()
    regexp_match = regexp_replace = table_value_constructor = tuple_in = exclusions.open()
    supports_bitwise_and = supports_bitwise_not = supports_bitwise_or = exclusions.open()
    supports_bitwise_shift = supports_bitwise_xor = window_functions = exclusions.open()

    schemas = exclusions.closed()
