package shardflight.spark.spatial;

import java.util.ArrayList;
import java.util.List;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.Not;
import org.apache.spark.sql.catalyst.expressions.Or;
import org.apache.spark.sql.catalyst.expressions.ScalaUDF;
import org.apache.spark.sql.catalyst.util.V2ExpressionBuilder;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.locationtech.jts.geom.Geometry;
import shardflight.spark.read.Source;
import shardflight.spark.read.Sql;
import shardflight.spark.rules.Catalyst;
import shardflight.spark.types.Types;

/**
 * Catalyst's conditions, the spatial ones included, in the server's SQL. Null stands for what must
 * stay in Spark.
 */
final class Conditions {
    private Conditions() {}

    static Relation relation(Expression expression) {
        Object function =
                expression instanceof ScalaUDF ? ((ScalaUDF) expression).function() : null;
        return function instanceof Relation ? (Relation) function : null;
    }

    static boolean isSpatial(Expression expression) {
        return relation(expression) != null
                || Catalyst.children(expression).stream().anyMatch(Conditions::isSpatial);
    }

    /** The source, narrowed by the condition. */
    static Source applied(Source source, Expression condition) {
        String sql = sql(source.sql(), condition, 0);
        return sql == null ? null : source.where(sql);
    }

    /** The path of a geometry column. */
    static String geometryPath(Sql sql, Expression expression) {
        NamedReference reference = reference(expression);
        Field field = sql.field(reference);
        return field != null && "geoarrow.wkb".equals(field.getMetadata().get(Types.EXTENSION))
                ? Sql.path(reference)
                : null;
    }

    /** For a column, or a member of one. */
    static NamedReference reference(Expression expression) {
        List<String> parts = new ArrayList<>();
        Expression rest = expression;
        for (; rest instanceof GetStructField; rest = ((GetStructField) rest).child()) {
            parts.add(
                    0,
                    ((GetStructField) rest)
                            .childSchema()
                            .fields()[((GetStructField) rest).ordinal()]
                            .name());
        }
        if (!(rest instanceof Attribute)) {
            return null;
        }
        parts.add(0, ((Attribute) rest).name());
        return () -> parts.toArray(String[]::new);
    }

    private static String sql(Sql sql, Expression condition, int level) {
        if (level > Sql.MOST_LEVELS) {
            return null;
        }
        List<Expression> operands = Catalyst.children(condition);
        Relation relation = relation(condition);
        if (relation != null) {
            String forward = against(sql, relation, operands.get(0), operands.get(1));
            return forward != null
                    ? forward
                    : against(sql, relation.converse(), operands.get(1), operands.get(0));
        }
        if (!isSpatial(condition)) {
            return plain(sql, condition);
        }
        if (!(condition instanceof And || condition instanceof Or || condition instanceof Not)) {
            return null;
        }
        List<String> parts = new ArrayList<>();
        operands.forEach(operand -> parts.add(sql(sql, operand, level + 1)));
        if (parts.contains(null)) {
            return null;
        }
        return "("
                + (condition instanceof Not
                        ? "NOT " + parts.get(0)
                        : String.join(condition instanceof And ? " AND " : " OR ", parts))
                + ")";
    }

    private static String plain(Sql sql, Expression condition) {
        try {
            var translated = new V2ExpressionBuilder(condition, true).build();
            return translated.isEmpty() ? null : sql.condition(translated.get());
        } catch (AssertionError unexpected) {
            return null; // Spark 3.4 asserts, where later ones decline
        }
    }

    private static String against(
            Sql sql, Relation relation, Expression column, Expression constant) {
        String path = geometryPath(sql, column);
        Object value = path != null && isConstant(constant) ? constant.eval(null) : null;
        Geometry geometry = value == null ? null : Geometries.read(value);
        if (geometry == null || !Geometries.isAskable(geometry)) {
            return null;
        }
        return relation.name()
                + "("
                + Sql.name(path)
                + ", "
                + Sql.text(Geometries.wkt(geometry))
                + ")";
    }

    /** Spark folds no function that is not its own. */
    private static boolean isConstant(Expression expression) {
        boolean isOurs =
                expression instanceof ScalaUDF
                        && ((ScalaUDF) expression)
                                .function()
                                .getClass()
                                .getName()
                                .startsWith(Functions.class.getName());
        return expression.foldable()
                || isOurs
                        && Catalyst.children(expression).stream().allMatch(Conditions::isConstant);
    }
}
