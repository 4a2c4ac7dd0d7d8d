package shardflight.spark.rules;

import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.V2WriteCommand;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import shardflight.spark.read.SourceTable;

/** Refuses an INSERT by position into an index whose columns are merely in alphabetical order. */
public final class PositionalInserts {
    private PositionalInserts() {}

    public static void check(LogicalPlan plan) {
        if (!(plan instanceof V2WriteCommand)) {
            Catalyst.get(plan, "children", LogicalPlan.class).forEach(PositionalInserts::check);
            return;
        }
        V2WriteCommand insert = (V2WriteCommand) plan;
        if (insert.isByName() || !(insert.table() instanceof DataSourceV2Relation)) {
            return;
        }
        Object table = ((DataSourceV2Relation) insert.table()).table();
        if (table instanceof SourceTable
                && !keepsNames(insert.query())
                && !((SourceTable) table).hasOrder()) {
            throw new IllegalArgumentException(
                    "The fields of '"
                            + ((SourceTable) table).name()
                            + "' have no order of their own, so values could land in the wrong"
                            + " ones. List the columns, as in INSERT INTO t (a, b), or insert BY"
                            + " NAME.");
        }
    }

    /** Spark has by now put a projection on top, unless the names were already the table's. */
    private static boolean keepsNames(LogicalPlan query) {
        return !(query instanceof Project)
                || Catalyst.get(query, "projectList", Expression.class).stream()
                        .allMatch(each -> comesFrom(each, ((NamedExpression) each).name()));
    }

    private static boolean comesFrom(Expression value, String name) {
        List<Attribute> sources = Catalyst.get(value.references(), "toSeq", Attribute.class);
        return sources.size() == 1 && sources.get(0).name().equalsIgnoreCase(name);
    }
}
