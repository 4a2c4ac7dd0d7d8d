package shardflight.spark.spatial;

import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.FunctionIdentifier;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ExpressionInfo;
import org.apache.spark.sql.catalyst.expressions.ScalaUDF;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import scala.Option;
import scala.Tuple3;
import shardflight.spark.rules.Catalyst;

/** The ST_ functions of a session. */
public final class Functions {
    private Functions() {}

    public static void register(SparkSessionExtensions extensions) {
        for (Relation relation : Relation.values()) {
            add(
                    extensions,
                    relation.name().toLowerCase(Locale.ROOT),
                    2,
                    false,
                    DataTypes.BooleanType,
                    relation);
        }
        add(
                extensions,
                "st_geomfromtext",
                1,
                false,
                DataTypes.BinaryType,
                (scala.Function1<Object, Object> & Serializable)
                        text -> text == null ? null : Geometries.wkb(Geometries.read(text)));
        add(
                extensions,
                "st_astext",
                1,
                false,
                DataTypes.StringType,
                (scala.Function1<Object, Object> & Serializable)
                        shape -> shape == null ? null : Geometries.wkt(Geometries.read(shape)));
        add(
                extensions,
                "st_point",
                2,
                true,
                DataTypes.BinaryType,
                (scala.Function2<Double, Double, Object> & Serializable)
                        (x, y) ->
                                x == null || y == null
                                        ? null
                                        : Geometries.wkb(Geometries.point(x, y)));
        add(
                extensions,
                "st_makeenvelope",
                4,
                true,
                DataTypes.BinaryType,
                (scala.Function4<Double, Double, Double, Double, Object> & Serializable)
                        (west, south, east, north) ->
                                Arrays.asList(west, south, east, north).contains(null)
                                        ? null
                                        : Geometries.wkb(
                                                Geometries.envelope(west, south, east, north)));
    }

    @SuppressWarnings({"unchecked", "rawtypes"})
    private static void add(
            SparkSessionExtensions extensions,
            String name,
            int arity,
            boolean ofNumbers,
            DataType result,
            Object body) {
        scala.Function1<Object, Expression> builder =
                given -> {
                    List<Expression> arguments = Catalyst.list(given, Expression.class);
                    if (arguments.size() != arity) {
                        throw new IllegalArgumentException(
                                name
                                        + " takes "
                                        + arity
                                        + " arguments, not "
                                        + arguments.size()
                                        + ".");
                    }
                    arguments.replaceAll(
                            each ->
                                    ofNumbers
                                            ? new Cast(each, DataTypes.DoubleType, Option.empty())
                                            : geometry(name, each));
                    return Catalyst.make(
                            ScalaUDF.class,
                            body,
                            result,
                            Catalyst.seq(arguments),
                            Catalyst.seq(List.of()),
                            Option.empty(),
                            Option.apply(name),
                            true,
                            true);
                };
        extensions.injectFunction(
                new Tuple3(
                        new FunctionIdentifier(name),
                        new ExpressionInfo(Functions.class.getName(), name),
                        builder));
    }

    private static Expression geometry(String function, Expression argument) {
        if (argument.resolved()
                && !List.of(DataTypes.BinaryType, DataTypes.StringType, DataTypes.NullType)
                        .contains(argument.dataType())) {
            throw new IllegalArgumentException(
                    function
                            + " takes WKB or WKT, not "
                            + argument.dataType().simpleString()
                            + ".");
        }
        return argument;
    }
}
