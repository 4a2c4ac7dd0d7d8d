package shardflight.spark.spatial;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import shardflight.spark.read.SourceTable;
import shardflight.spark.read.Source;
import shardflight.spark.rules.Catalyst;

/**
 * One input of a join: one of our tables beneath filters, and projections that only pick columns.
 */
final class Side {
    final DataSourceV2Relation relation;

    /** What the projections made, in terms of the relation's columns. */
    final Map<ExprId, Expression> aliases = new HashMap<>();

    /** The filters that could not go into the source. */
    final List<Expression> unpushed = new ArrayList<>();

    Source source;

    private Side(DataSourceV2Relation relation, Source source) {
        this.relation = relation;
        this.source = source;
    }

    /** Null for any other plan. */
    static Side of(LogicalPlan plan) {
        if (plan instanceof DataSourceV2Relation
                && ((DataSourceV2Relation) plan).table() instanceof SourceTable) {
            DataSourceV2Relation relation = (DataSourceV2Relation) plan;
            Source source = ((SourceTable) relation.table()).source().with(relation.options());
            return source.takesPushdown() ? new Side(relation, source) : null;
        }
        Side side =
                plan instanceof Filter
                        ? of(((Filter) plan).child())
                        : plan instanceof Project ? of(((Project) plan).child()) : null;
        if (side == null) {
            return null;
        }
        if (plan instanceof Filter) {
            Catalyst.conjuncts(((Filter) plan).condition()).forEach(side::filter);
            return ((Filter) plan).condition().deterministic() ? side : null;
        }
        for (Expression item : Catalyst.get(plan, "projectList", Expression.class)) {
            if (item instanceof Alias) {
                Expression value = Catalyst.substituted(((Alias) item).child(), side.aliases);
                if (Conditions.reference(value) == null) {
                    return null;
                }
                side.aliases.put(((Alias) item).exprId(), value);
            }
        }
        return side;
    }

    void filter(Expression condition) {
        Expression own = Catalyst.substituted(condition, aliases);
        Source narrowed = Conditions.applied(source, own);
        if (narrowed == null) {
            unpushed.add(own);
        } else {
            source = narrowed;
        }
    }

    /** Null unless the expression is a geometry column of this side. */
    String geometryPath(Expression expression) {
        Expression own = Catalyst.substituted(expression, aliases);
        return own.references().subsetOf(relation.outputSet())
                ? Conditions.geometryPath(source.sql(), own)
                : null;
    }

    /** The keys of the request that hold for both sides of a join. */
    ObjectNode sharedKeys() {
        ObjectNode request = source.request();
        request.remove(List.of("index", "columns", "query", "where", "arrays"));
        return request;
    }
}
