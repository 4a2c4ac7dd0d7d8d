package shardflight.spark.rules;

import java.util.List;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.expressions.aggregate.Count;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import shardflight.spark.read.Pushdown;
import shardflight.spark.read.Source;
import shardflight.spark.read.SourceTable;

/**
 * Keeps {@code count(DISTINCT 'constant')} in Spark, which would offer it to a source as {@code
 * count(*)}.
 */
public final class DistinctConstants extends Rule<LogicalPlan> {
    private final SparkSession session;

    public DistinctConstants(SparkSession session) {
        this.session = session;
    }

    @Override
    public LogicalPlan apply(LogicalPlan plan) {
        Pushdown.trustCountsOf(session);
        LogicalPlan node = Catalyst.mapChildren(plan, this::apply);
        boolean isAtRisk =
                node instanceof Aggregate
                        && Catalyst.get(node, "aggregateExpressions", Expression.class).stream()
                                .anyMatch(DistinctConstants::countsOne);
        return isAtRisk ? Catalyst.mapChildren(node, DistinctConstants::unaggregated) : node;
    }

    private static boolean countsOne(Expression expression) {
        if (expression instanceof AggregateExpression) {
            AggregateExpression aggregate = (AggregateExpression) expression;
            List<Expression> operands = Catalyst.children(aggregate.aggregateFunction());
            return aggregate.isDistinct()
                    && aggregate.aggregateFunction() instanceof Count
                    && operands.stream().allMatch(Literal.class::isInstance);
        }
        return Catalyst.children(expression).stream().anyMatch(DistinctConstants::countsOne);
    }

    private static LogicalPlan unaggregated(LogicalPlan plan) {
        if (plan instanceof Filter || plan instanceof Project) {
            return Catalyst.mapChildren(plan, DistinctConstants::unaggregated);
        }
        if (!(plan instanceof DataSourceV2Relation)
                || !(((DataSourceV2Relation) plan).table() instanceof SourceTable)) {
            return plan;
        }
        DataSourceV2Relation relation = (DataSourceV2Relation) plan;
        SourceTable table = (SourceTable) relation.table();
        Source source = table.source();
        return source.takesAggregates
                ? Catalyst.relation(
                        relation,
                        table.reading(source.withoutAggregates()),
                        Catalyst.output(relation))
                : plan;
    }
}
