package shardflight.spark.spatial;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import shardflight.spark.flight.Json;
import shardflight.spark.read.SourceTable;
import shardflight.spark.rules.Catalyst;

/**
 * Moves a relation to a constant into its table's request, and a join on a relation to the server.
 */
public final class SpatialPushdown extends Rule<LogicalPlan> {
    @Override
    public LogicalPlan apply(LogicalPlan plan) {
        LogicalPlan node = Catalyst.mapChildren(plan, this::apply);
        if (node instanceof Filter && ((Filter) node).child() instanceof DataSourceV2Relation) {
            return filter((Filter) node);
        }
        return node instanceof Join && ((Join) node).condition().isDefined()
                ? join((Join) node)
                : node;
    }

    private static LogicalPlan filter(Filter filter) {
        Side side =
                Conditions.isSpatial(filter.condition()) && filter.condition().deterministic()
                        ? Side.of(filter.child())
                        : null;
        if (side == null) {
            return filter;
        }
        List<Expression> conjuncts = Catalyst.conjuncts(filter.condition());
        for (Expression each : conjuncts) {
            if (Conditions.isSpatial(each)) {
                side.filter(each);
            } else {
                side.unpushed.add(each); // Spark offers these itself
            }
        }
        if (side.unpushed.size() == conjuncts.size()) {
            return filter;
        }
        Table narrowed = ((SourceTable) side.relation.table()).reading(side.source);
        return Catalyst.filtered(
                Catalyst.relation(side.relation, narrowed, Catalyst.output(side.relation)),
                side.unpushed);
    }

    private static LogicalPlan join(Join join) {
        Expression condition = join.condition().get();
        String type = join.joinType().sql();
        boolean inner = type.equals("INNER") || type.equals("CROSS");
        boolean mirrored = type.equals("RIGHT OUTER");
        if (!Conditions.isSpatial(condition)
                || !condition.deterministic()
                || !(inner || mirrored || type.equals("LEFT OUTER"))) {
            return join;
        }
        Side left = Side.of(mirrored ? join.right() : join.left());
        Side right = Side.of(mirrored ? join.left() : join.right());
        if (left == null
                || right == null
                || !left.source.connection.equals(right.source.connection)
                || !left.sharedKeys().equals(right.sharedKeys())
                || left.sharedKeys().has("spatial")
                || left.sharedKeys().has("schema")
                || !right.source.options.list("arrays").isEmpty()) {
            return join;
        }
        List<Expression> conjuncts = Catalyst.conjuncts(condition);
        // A filter after an outer join would drop the rows that should only lose their pair.
        if (!inner && (conjuncts.size() > 1 || !right.unpushed.isEmpty())) {
            return join;
        }
        for (Expression each : conjuncts) {
            if (keys(each, left, right) != null) {
                if (left.source.isDefinition() || right.source.isDefinition()) {
                    return join;
                }
                conjuncts.remove(each);
                // The server runs a join where the left rows lie, and sends the right ones there.
                return inner
                                && right.source.indexRows() > left.source.indexRows()
                                && left.source.options.list("arrays").isEmpty()
                        ? joined(join, right, left, keys(each, right, left), conjuncts)
                        : joined(
                                join,
                                left,
                                right,
                                keys(each, left, right).put("how", inner ? "inner" : "left"),
                                conjuncts);
            }
        }
        return join;
    }

    /**
     * The request's {@code on} and {@code relation}; null unless the condition relates a column of
     * each side.
     */
    private static ObjectNode keys(Expression condition, Side left, Side right) {
        Relation relation = Conditions.relation(condition);
        for (int first = 0; relation != null && first < 2; first++) {
            List<Expression> operands = Catalyst.children(condition);
            String leftPath = left.geometryPath(operands.get(first));
            String rightPath = right.geometryPath(operands.get(1 - first));
            if (leftPath != null && rightPath != null) {
                ObjectNode keys =
                        Json.object()
                                .put("relation", (first == 0 ? relation : relation.converse()).key);
                return keys.set("on", Json.array(List.of(leftPath, rightPath)));
            }
        }
        return null;
    }

    private static LogicalPlan joined(
            Join join, Side left, Side right, ObjectNode keys, List<Expression> rest) {
        Map<ExprId, Expression> renamed = new HashMap<>();
        List<Attribute> output = new ArrayList<>();
        Map<String, String> leftPaths = rename(left, "left_", renamed, output);
        Map<String, String> rightPaths = rename(right, "right_", renamed, output);
        StructType schema =
                new StructType(
                        output.stream()
                                .map(
                                        each ->
                                                DataTypes.createStructField(
                                                        each.name(), each.dataType(), true))
                                .toArray(StructField[]::new));
        Table table = new JoinTable(left.source, right.source, keys, schema, leftPaths, rightPaths);

        Function<Expression, Expression> onPairs =
                expression ->
                        Catalyst.substituted(
                                Catalyst.substituted(
                                        Catalyst.substituted(expression, left.aliases),
                                        right.aliases),
                                renamed);
        List<Expression> filters = new ArrayList<>();
        List.of(rest, left.unpushed, right.unpushed)
                .forEach(some -> some.forEach(each -> filters.add(onPairs.apply(each))));
        List<Alias> items = new ArrayList<>();
        Catalyst.output(join)
                .forEach(each -> items.add(Catalyst.standingFor(each, onPairs.apply(each))));
        return Catalyst.make(
                Project.class,
                Catalyst.seq(items),
                Catalyst.filtered(Catalyst.relation(left.relation, table, output), filters));
    }

    /**
     * Gives a side's columns names that the other side cannot have, and returns their paths by
     * those.
     */
    private static Map<String, String> rename(
            Side side, String prefix, Map<ExprId, Expression> renamed, List<Attribute> output) {
        Map<String, String> paths = new HashMap<>();
        for (Attribute column : Catalyst.output(side.relation)) {
            Attribute own =
                    column.newInstance()
                            .withName(prefix + column.name())
                            .withNullability(true)
                            .withMetadata(Metadata.empty());
            renamed.put(column.exprId(), own);
            output.add(own);
            paths.put(own.name(), column.name());
        }
        return paths;
    }
}
