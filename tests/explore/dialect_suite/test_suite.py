"""The parts of SQLAlchemy's suite that query.

Those on compiled text are left out, since they expect names without quotes.
"""

# ruff: noqa: F401

from sqlalchemy.testing.suite import test_cte, test_types
from sqlalchemy.testing.suite.test_dialect import ArgSignatureTest, EscapingTest, PingTest
from sqlalchemy.testing.suite.test_results import RowFetchTest
from sqlalchemy.testing.suite.test_select import (
    BitwiseTest,
    CompoundSelectTest,
    ExistsTest,
    ExpandingBoundInTest,
    FetchLimitOffsetTest,
    IsOrIsNotDistinctFromTest,
    JoinTest,
    LikeFunctionsTest,
    OrderByLabelTest,
    ValuesExpressionTest,
    WindowFunctionTest,
)
from sqlalchemy.testing.suite.test_types import (
    ArrayTest,
    BinaryTest,
    BooleanTest,
    DateHistoricTest,
    DateTimeCoercedToDateTimeTest,
    DateTimeMicrosecondsTest,
    DateTimeTZTest,
    IntegerTest,
    NumericTest,
    StringTest,
    TimeMicrosecondsTest,
    UnicodeVarcharTest,
)


class CTETest(test_cte.CTETest):
    test_insert_from_select_round_trip = None  # it writes


class TrueDivTest(test_types.TrueDivTest):
    test_truediv_numeric = test_truediv_divisor = None  # DuckDB divides decimals as doubles
