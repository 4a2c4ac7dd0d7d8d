package shardflight.spark.rules;

import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.CheckOverflowInTableInsert;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.V2WriteCommand;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.FractionalType;
import org.apache.spark.sql.types.IntegralType;
import shardflight.spark.read.SourceTable;

/** Refuses an INSERT in which Spark would swap or cut values before the connector sees them. */
public final class Inserts {
    private Inserts() {}

    public static void check(LogicalPlan plan) {
        if (!(plan instanceof V2WriteCommand)) {
            Catalyst.get(plan, "children", LogicalPlan.class).forEach(Inserts::check);
            return;
        }
        V2WriteCommand insert = (V2WriteCommand) plan;
        if (!(insert.table() instanceof DataSourceV2Relation)
                || !(((DataSourceV2Relation) insert.table()).table() instanceof SourceTable)
                || !(insert.query() instanceof Project)) {
            return; // without a projection on top, the names and types were already the table's
        }
        SourceTable table = (SourceTable) ((DataSourceV2Relation) insert.table()).table();
        List<Expression> values = Catalyst.get(insert.query(), "projectList", Expression.class);
        if (!insert.isByName()
                && !values.stream().allMatch(Inserts::keepsName)
                && !table.hasOrder()) {
            throw new IllegalArgumentException(
                    "The fields of '"
                            + table.name()
                            + "' have no order of their own, so values could land in the wrong"
                            + " ones. List the columns, as in INSERT INTO t (a, b), or insert BY"
                            + " NAME.");
        }
        for (Expression value : values) {
            if (cutsFractions(value)) {
                throw new IllegalArgumentException(
                        "'"
                                + ((NamedExpression) value).name()
                                + "' holds integers, so Spark would cut off the fractions of its"
                                + " new values. If that is meant, CAST them.");
            }
        }
    }

    private static boolean keepsName(Expression value) {
        List<Attribute> sources = Catalyst.get(value.references(), "toSeq", Attribute.class);
        return sources.size() == 1
                && sources.get(0).name().equalsIgnoreCase(((NamedExpression) value).name());
    }

    /** Spark wraps the casts that it adds to an insert, and not the user's. */
    private static boolean cutsFractions(Expression value) {
        List<Expression> children = Catalyst.children(value);
        if (value instanceof CheckOverflowInTableInsert && children.get(0) instanceof Cast) {
            DataType from = ((Cast) children.get(0)).child().dataType();
            boolean hasFractions =
                    from instanceof DecimalType
                            ? ((DecimalType) from).scale() > 0
                            : from instanceof FractionalType;
            return hasFractions && value.dataType() instanceof IntegralType;
        }
        return children.stream().anyMatch(Inserts::cutsFractions);
    }
}
