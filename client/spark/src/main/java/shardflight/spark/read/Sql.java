package shardflight.spark.read;

import java.time.Instant;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.aggregate.AggregateFunc;
import org.apache.spark.sql.connector.expressions.aggregate.Avg;
import org.apache.spark.sql.connector.expressions.aggregate.Count;
import org.apache.spark.sql.connector.expressions.aggregate.CountStar;
import org.apache.spark.sql.connector.expressions.aggregate.Max;
import org.apache.spark.sql.connector.expressions.aggregate.Min;
import org.apache.spark.sql.connector.expressions.aggregate.Sum;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.unsafe.types.UTF8String;
import shardflight.spark.types.Types;

/**
 * Spark's conditions and aggregates in the server's SQL. Each method gives null where the two could
 * differ.
 */
public final class Sql {
    /** Well under the server's limits of tokens and of brackets. */
    public static final int MOST_CHARACTERS = 200_000;

    public static final int MOST_LEVELS = 40;

    private static final Map<String, String> MIRRORED =
            Map.of("=", "=", "<>", "<>", "<=>", "<=>", "<", ">", "<=", ">=", ">", "<", ">=", "<=");
    private static final long FIRST_MICROSECOND =
            Instant.parse("0001-01-01T00:00:00Z").getEpochSecond() * 1_000_000;
    private static final long LAST_MICROSECOND =
            Instant.parse("9999-12-31T00:00:00Z").getEpochSecond() * 1_000_000;

    private final List<Field> fields;

    /** Whether the server knows a struct's members by their paths, as it does but in a view. */
    private final BooleanSupplier hasPaths;

    Sql(List<Field> fields, BooleanSupplier hasPaths) {
        this.fields = fields;
        this.hasPaths = hasPaths;
    }

    public static String name(String path) {
        return '"' + path.replace("\"", "\"\"") + '"';
    }

    public static String text(String value) {
        return "'" + value.replace("'", "''") + "'";
    }

    /** The field that a reference names, through structs. */
    public Field field(Expression expression) {
        if (!(expression instanceof NamedReference)) {
            return null;
        }
        Field found = null;
        for (String part : ((NamedReference) expression).fieldNames()) {
            boolean hasMembers =
                    found == null
                            || found.getType() instanceof ArrowType.Struct
                                    && hasPaths.getAsBoolean();
            found =
                    hasMembers
                            ? Types.member(found == null ? fields : found.getChildren(), part)
                            : null;
            if (found == null) {
                return null;
            }
        }
        return found;
    }

    public static String path(Expression reference) {
        return String.join(".", ((NamedReference) reference).fieldNames());
    }

    /** The type of a column whose values both sides order alike. */
    DataType ordered(Expression expression) {
        Field field = field(expression);
        boolean plain =
                field != null
                        && !field.getType().isComplex()
                        && !field.getMetadata().containsKey(Types.EXTENSION);
        DataType type = plain ? Types.toSpark(field) : null;
        return DataTypes.BinaryType.equals(type) ? null : type;
    }

    /**
     * Whether both sides also hold the same values equal: Spark cuts nanoseconds, and zero has two
     * signs.
     */
    boolean isKey(Expression expression) {
        return ordered(expression) != null
                && !isFloat(ordered(expression))
                && !Types.isCut(field(expression));
    }

    /** Whether the server compares the column's values as IP addresses. To Spark they are text. */
    boolean isAddress(Expression column) {
        return field(column) != null
                && "ip".equals(field(column).getMetadata().get("shardflight:type"));
    }

    /** A column as the server must have it to compare its values as Spark does. */
    private String compared(Expression column) {
        String name = name(path(column));
        return isAddress(column) ? "CAST(" + name + " AS VARCHAR)" : name;
    }

    /** What is null just where the column is: the server may take an empty list for null too. */
    private String nullable(Expression column) {
        String name = name(path(column));
        boolean isList = field(column).getType() instanceof ArrowType.List;
        return isList ? "array_length(" + name + ")" : name;
    }

    public String condition(Expression predicate) {
        return condition(predicate, 0);
    }

    private String condition(Expression expression, int level) {
        if (!(expression instanceof Predicate) || level > MOST_LEVELS) {
            return null;
        }
        String operator = ((Predicate) expression).name();
        Expression[] operands = expression.children();
        switch (operator) {
            case "AND":
            case "OR":
                String left = condition(operands[0], level + 1);
                String right = condition(operands[1], level + 1);
                return left == null || right == null
                        ? null
                        : "(" + left + " " + operator + " " + right + ")";
            case "NOT":
                String inner = condition(operands[0], level + 1);
                return inner == null ? null : "(NOT " + inner + ")";
            case "IS_NULL":
            case "IS_NOT_NULL":
                return isTestable(operands[0])
                        ? "(" + nullable(operands[0]) + " " + operator.replace('_', ' ') + ")"
                        : null;
            case "IN":
                return membership(operands);
            case "STARTS_WITH":
            case "ENDS_WITH":
            case "CONTAINS":
                String part = literal(operands[0], operands[1]);
                boolean isText = part != null && DataTypes.StringType.equals(ordered(operands[0]));
                return isText
                        ? operator.toLowerCase(Locale.ROOT)
                                + "("
                                + name(path(operands[0]))
                                + ", "
                                + part
                                + ")"
                        : null;
            default:
                if (!MIRRORED.containsKey(operator)) {
                    return null;
                }
                return operands[0] instanceof NamedReference
                        ? comparison(operands[0], operator, operands[1])
                        : comparison(operands[1], MIRRORED.get(operator), operands[0]);
        }
    }

    private boolean isTestable(Expression column) {
        return field(column) != null && !Set.of("_score", "_source").contains(path(column));
    }

    private String comparison(Expression column, String operator, Expression value) {
        String literal = literal(column, value);
        if (literal == null) {
            return null;
        }
        String name = compared(column);
        if (operator.equals("<=>")) {
            return "(" + name + " IS NOT NULL AND " + comparison(column, "=", value) + ")";
        }
        if (!Types.isCut(field(column))) {
            return "(" + name + " " + operator + " " + literal + ")";
        }
        // One of Spark's microseconds stands for a thousand of the column's values.
        String next = moment((Long) ((Literal<?>) value).value() + 1, ordered(column));
        String within = "(" + name + " >= " + literal + " AND " + name + " < " + next + ")";
        return Map.of(
                        "<",
                        "(" + name + " < " + literal + ")",
                        ">=",
                        "(" + name + " >= " + literal + ")",
                        "<=",
                        "(" + name + " < " + next + ")",
                        ">",
                        "(" + name + " >= " + next + ")",
                        "=",
                        within,
                        "<>",
                        "(NOT " + within + ")")
                .get(operator);
    }

    private String membership(Expression[] operands) {
        List<String> items = new ArrayList<>();
        for (int position = 1; position < operands.length; position++) {
            items.add(literal(operands[0], operands[position]));
        }
        boolean same = isKey(operands[0]) && !items.isEmpty() && !items.contains(null);
        return same
                ? "(" + compared(operands[0]) + " IN (" + String.join(", ", items) + "))"
                : null;
    }

    /** A constant of the column's own type. Each side has rules of its own for any other. */
    private String literal(Expression column, Expression constant) {
        if (!(constant instanceof Literal)
                || !isTestable(column)
                || !((Literal<?>) constant).dataType().equals(ordered(column))) {
            return null;
        }
        Object value = ((Literal<?>) constant).value();
        DataType type = ordered(column);
        if (value == null) {
            return null;
        }
        if (value instanceof UTF8String) {
            String text = value.toString();
            return UTF8String.fromString(text).equals(value) && text.indexOf(0) < 0
                    ? text(text)
                    : null;
        }
        if (type.equals(DataTypes.DateType)) {
            LocalDate day = LocalDate.ofEpochDay((Integer) value);
            return day.getYear() >= 1 && day.getYear() <= 9999 ? "DATE '" + day + "'" : null;
        }
        if (type.equals(DataTypes.TimestampType) || type.equals(DataTypes.TimestampNTZType)) {
            long micros = (Long) value;
            boolean inRange =
                    Types.isCut(field(column))
                            ? Math.abs(micros / 1000) < Long.MAX_VALUE / 1_000_000
                            : micros >= FIRST_MICROSECOND && micros <= LAST_MICROSECOND;
            return inRange ? moment(micros, type) : null;
        }
        if (isFloat(type)) {
            return Double.isFinite(((Number) value).doubleValue())
                    ? "CAST('" + value + "' AS " + type.sql() + ")"
                    : null;
        }
        if (value instanceof Decimal) {
            return ((Decimal) value).toJavaBigDecimal().toPlainString();
        }
        return isInteger(type) || value instanceof Boolean ? value.toString() : null;
    }

    private static String moment(long micros, DataType type) {
        String utc =
                Instant.EPOCH
                        .plusSeconds(Math.floorDiv(micros, 1_000_000L))
                        .plusNanos(Math.floorMod(micros, 1_000_000L) * 1000)
                        .toString();
        return type.equals(DataTypes.TimestampType)
                ? "TIMESTAMPTZ '" + utc + "'"
                : "TIMESTAMP '" + utc.replace("Z", "") + "'";
    }

    /** The aggregate as a column: its SQL in place of a name, and its type. */
    StructField aggregate(AggregateFunc function) {
        if (function instanceof CountStar) {
            return column("count(*)", DataTypes.LongType);
        }
        Expression[] operands = function.children();
        DataType type =
                operands.length == 1 && isTestable(operands[0]) ? ordered(operands[0]) : null;
        if (type == null) {
            return null;
        }
        String name = compared(operands[0]);
        boolean distinct =
                function instanceof Count && ((Count) function).isDistinct()
                        || function instanceof Sum && ((Sum) function).isDistinct()
                        || function instanceof Avg && ((Avg) function).isDistinct();
        if (distinct && !isKey(operands[0])) {
            return null;
        }
        String argument = "(" + (distinct ? "DISTINCT " : "") + name + ")";
        if (function instanceof Count) {
            return column("count" + argument, DataTypes.LongType);
        }
        if ((function instanceof Min || function instanceof Max)
                && !Types.isCut(field(operands[0]))) {
            return column((function instanceof Min ? "min" : "max") + argument, type);
        }
        if (function instanceof Sum && isInteger(type)) {
            return column("CAST(sum" + argument + " AS BIGINT)", DataTypes.LongType);
        }
        if (function instanceof Sum && isFloat(type)) {
            return column("sum" + argument, DataTypes.DoubleType);
        }
        return function instanceof Avg && (isInteger(type) || isFloat(type))
                ? column("avg" + argument, DataTypes.DoubleType)
                : null;
    }

    StructField group(Expression key) {
        return isKey(key) && isTestable(key) ? column(name(path(key)), ordered(key)) : null;
    }

    private static StructField column(String sql, DataType type) {
        return DataTypes.createStructField(sql, type, true);
    }

    private static boolean isFloat(DataType type) {
        return type.equals(DataTypes.FloatType) || type.equals(DataTypes.DoubleType);
    }

    private static boolean isInteger(DataType type) {
        return List.of(
                        DataTypes.ByteType,
                        DataTypes.ShortType,
                        DataTypes.IntegerType,
                        DataTypes.LongType)
                .contains(type);
    }
}
