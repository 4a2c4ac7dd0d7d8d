package shardflight.spark.read;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.WeakHashMap;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.NullOrdering;
import org.apache.spark.sql.connector.expressions.SortDirection;
import org.apache.spark.sql.connector.expressions.SortOrder;
import org.apache.spark.sql.connector.expressions.aggregate.Aggregation;
import org.apache.spark.sql.connector.expressions.aggregate.CountStar;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.SupportsPushDownAggregates;
import org.apache.spark.sql.connector.read.SupportsPushDownLimit;
import org.apache.spark.sql.connector.read.SupportsPushDownRequiredColumns;
import org.apache.spark.sql.connector.read.SupportsPushDownTopN;
import org.apache.spark.sql.connector.read.SupportsPushDownV2Filters;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import shardflight.spark.flight.Json;
import shardflight.spark.types.Types;

/** Gathers what Spark offers into one request. */
public final class Pushdown
        implements SupportsPushDownV2Filters,
                SupportsPushDownRequiredColumns,
                SupportsPushDownLimit,
                SupportsPushDownTopN,
                SupportsPushDownAggregates {
    private static final int MOST_SORT_KEYS = 32;
    private static final Set<SparkSession> TRUSTED =
            Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

    private final List<Predicate> pushed = new ArrayList<>();
    private final ObjectNode ordering = Json.object();
    private final boolean enabled;
    private Source source;
    private StructType columns;
    private Read aggregated;

    public Pushdown(Source source, StructType schema) {
        this.source = source;
        columns = schema;
        enabled = source.takesPushdown();
    }

    /** In any other session, a {@code count(*)} may stand for {@code count(DISTINCT 1)}. */
    public static void trustCountsOf(SparkSession session) {
        TRUSTED.add(session);
    }

    @Override
    public Predicate[] pushPredicates(Predicate[] predicates) {
        List<Predicate> left = new ArrayList<>();
        for (Predicate predicate : predicates) {
            String condition = enabled ? source.sql().condition(predicate) : null;
            Source narrowed = condition == null ? null : source.where(condition);
            (narrowed == null ? left : pushed).add(predicate);
            source = narrowed == null ? source : narrowed;
        }
        return left.toArray(Predicate[]::new);
    }

    @Override
    public Predicate[] pushedPredicates() {
        return pushed.toArray(Predicate[]::new);
    }

    @Override
    public void pruneColumns(StructType required) {
        columns = required;
    }

    @Override
    public boolean pushLimit(int limit) {
        if (!enabled || aggregated != null) {
            return false;
        }
        ordering.put("limit", limit);
        return true;
    }

    @Override
    public boolean pushTopN(SortOrder[] orders, int limit) {
        Sql sql = source.sql();
        ArrayNode keys = Json.array(List.of());
        for (SortOrder order : orders) {
            Expression key = order.expression();
            // Where the server breaks a tie of Spark's, it would overrule the keys that follow.
            boolean sameOrder =
                    keys.size() == orders.length - 1 ? sql.ordered(key) != null : sql.isKey(key);
            if (!sameOrder
                    || sql.isAddress(key)
                    || order.nullOrdering() == NullOrdering.NULLS_FIRST && !hasNoNulls(key)) {
                return false;
            }
            keys.addObject()
                    .put("field", Sql.path(key))
                    .put("order", order.direction() == SortDirection.ASCENDING ? "asc" : "desc");
        }
        if (keys.size() > MOST_SORT_KEYS || !pushLimit(limit)) {
            return false;
        }
        ordering.set("sort", keys);
        return true;
    }

    private boolean hasNoNulls(Expression key) {
        return pushed.stream()
                .anyMatch(
                        each ->
                                each.name().equals("IS_NOT_NULL")
                                        && Sql.path(each.children()[0]).equals(Sql.path(key)));
    }

    /** Spark sorts and cuts the few rows once more, so that its own order has the last word. */
    @Override
    public boolean isPartiallyPushed() {
        return true;
    }

    @Override
    public boolean supportCompletePushDown(Aggregation aggregation) {
        return statement(aggregation) != null;
    }

    @Override
    public boolean pushAggregation(Aggregation aggregation) {
        aggregated = statement(aggregation);
        return aggregated != null;
    }

    private Read statement(Aggregation aggregation) {
        ObjectNode request = source.request();
        String index = request.path("index").asText();
        // SQL has no place for these keys, and reads a table's name in lower case.
        boolean inSql =
                !request.has("spatial")
                        && !request.has("schema")
                        && index.equals(index.toLowerCase(Locale.ROOT));
        if (!enabled || !inSql || !source.options.flag("pushdown.aggregates", true)) {
            return null;
        }
        if (!source.takesAggregates || !isAsServed()) {
            return null;
        }
        if (Arrays.stream(aggregation.aggregateExpressions()).anyMatch(CountStar.class::isInstance)
                && !TRUSTED.contains(SparkSession.active())) {
            return null;
        }
        Sql sql = source.sql();
        List<StructField> outputs = new ArrayList<>();
        Arrays.stream(aggregation.groupByExpressions()).forEach(key -> outputs.add(sql.group(key)));
        int keys = outputs.size();
        Arrays.stream(aggregation.aggregateExpressions())
                .forEach(function -> outputs.add(sql.aggregate(function)));
        if (outputs.isEmpty() || outputs.contains(null)) {
            return null;
        }
        List<String> items = new ArrayList<>();
        List<String> positions = new ArrayList<>();
        StructType schema = new StructType();
        for (StructField output : outputs) {
            String alias = "_c" + items.size();
            items.add(output.name() + " AS " + alias);
            positions.add(String.valueOf(items.size()));
            schema = schema.add(alias, output.dataType());
        }
        List<String> conditions = new ArrayList<>();
        if (request.has("query")) {
            conditions.add("dsl(" + Sql.text(request.get("query").toString()) + ")");
        }
        if (request.has("where")) {
            conditions.add("(" + request.get("where").asText() + "\n)");
        }
        request.remove(List.of("index", "columns", "query", "where"));
        request.put(
                "sql",
                "SELECT "
                        + String.join(", ", items)
                        + " FROM "
                        + Sql.name(index)
                        + (conditions.isEmpty() ? "" : " WHERE " + String.join(" AND ", conditions))
                        + (keys == 0
                                ? ""
                                : " GROUP BY " + String.join(", ", positions.subList(0, keys))));
        return new Read(source, request, schema, false);
    }

    /** Spark casts a pushed aggregate to a user's own schema, where a read of rows refuses that. */
    private boolean isAsServed() {
        return Arrays.stream(columns.fields())
                .allMatch(
                        column -> {
                            Field field = source.sql().field(named(column.name()));
                            return field == null || Types.fits(field, column.dataType());
                        });
    }

    private static NamedReference named(String column) {
        return () -> new String[] {column};
    }

    @Override
    public Scan build() {
        if (aggregated != null) {
            return aggregated;
        }
        ObjectNode request = source.request();
        request.setAll(ordering);
        if (enabled) {
            source.project(request, columns);
        } else if (Source.isPlain(source.options)) {
            Set<String> all = new LinkedHashSet<>(Json.strings(request.path("columns")));
            if (all.stream().allMatch(name -> name.startsWith("-"))) {
                all.add("*");
            }
            // Only metadata columns are added: a view takes no name beside "*".
            Arrays.stream(columns.fieldNames())
                    .filter(name -> Types.member(source.fields, name) == null)
                    .forEach(all::add);
            request.set("columns", Json.array(all));
        }
        return new Read(source, request, columns, false);
    }
}
