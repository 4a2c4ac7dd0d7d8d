package shardflight.spark.rules;

import java.lang.reflect.Constructor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import scala.Option;

/**
 * Catalyst's trees, for every Spark and Scala that the jar serves.
 *
 * <p>Scala 2.12 and 2.13 compile {@code Seq} to different classes, so whatever takes or gives one
 * is called by reflection.
 */
public final class Catalyst {
    private Catalyst() {}

    public static <T> List<T> list(Object seq, Class<T> kind) {
        List<T> items = new ArrayList<>();
        for (scala.collection.Iterator<?> each = ((scala.collection.Iterable<?>) seq).iterator();
                each.hasNext(); ) {
            items.add(kind.cast(each.next()));
        }
        return items;
    }

    public static Object seq(List<?> items) {
        Object seq = scala.collection.immutable.Nil$.MODULE$;
        for (int position = items.size() - 1; position >= 0; position--) {
            seq = make(scala.collection.immutable.$colon$colon.class, items.get(position), seq);
        }
        return seq;
    }

    /** Calls a method that gives a Seq. */
    public static <T> List<T> get(Object node, String method, Class<T> kind) {
        try {
            return list(node.getClass().getMethod(method).invoke(node), kind);
        } catch (ReflectiveOperationException error) {
            throw unknownSpark(error);
        }
    }

    public static List<Expression> children(Expression expression) {
        return get(expression, "children", Expression.class);
    }

    public static List<Attribute> output(LogicalPlan plan) {
        return get(plan, "output", Attribute.class);
    }

    public static <T> T make(Class<T> kind, Object... arguments) {
        try {
            for (Constructor<?> constructor : kind.getConstructors()) {
                if (constructor.getParameterCount() == arguments.length) {
                    return kind.cast(constructor.newInstance(arguments));
                }
            }
            throw new NoSuchMethodException(kind.getName());
        } catch (ReflectiveOperationException error) {
            throw unknownSpark(error);
        }
    }

    /** The relation with another table and output, and whatever else this Spark keeps in one. */
    public static DataSourceV2Relation relation(
            DataSourceV2Relation model, Table table, List<Attribute> output) {
        Object[] arguments = new Object[model.productArity()];
        Arrays.setAll(arguments, model::productElement);
        arguments[0] = table;
        arguments[1] = seq(output);
        return make(DataSourceV2Relation.class, arguments);
    }

    /** The expression under the name and the id of an attribute. */
    public static Alias standingFor(Attribute attribute, Expression value) {
        Object none = seq(List.of());
        return make(
                Alias.class,
                value,
                attribute.name(),
                attribute.exprId(),
                none,
                Option.apply(attribute.metadata()),
                none);
    }

    @SuppressWarnings("unchecked")
    public static <T extends TreeNode<T>> T mapChildren(T node, Function<T, T> change) {
        return ((TreeNode<T>) node).mapChildren(change::apply);
    }

    public static Expression substituted(Expression expression, Map<ExprId, Expression> values) {
        return expression instanceof Attribute
                ? values.getOrDefault(((Attribute) expression).exprId(), expression)
                : mapChildren(expression, child -> substituted(child, values));
    }

    public static List<Expression> conjuncts(Expression condition) {
        List<Expression> found = new ArrayList<>();
        if (condition instanceof And) {
            children(condition).forEach(child -> found.addAll(conjuncts(child)));
        } else {
            found.add(condition);
        }
        return found;
    }

    public static LogicalPlan filtered(LogicalPlan plan, List<Expression> conditions) {
        return conditions.stream()
                .reduce(And::new)
                .<LogicalPlan>map(all -> new Filter(all, plan))
                .orElse(plan);
    }

    private static IllegalStateException unknownSpark(Exception cause) {
        return new IllegalStateException(
                "Shardflight's extensions do not fit this Spark; take them out of spark.sql.extensions.",
                cause);
    }
}
