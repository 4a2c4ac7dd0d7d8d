package shardflight.spark;

import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.SparkSessionExtensionsProvider;
import shardflight.spark.rules.DistinctConstants;
import shardflight.spark.rules.Inserts;

/**
 * The rules that keep pushdown and inserts exact. Spark finds them on the class path, but PySpark 3
 * does not.
 */
public final class ShardflightGuards implements SparkSessionExtensionsProvider {
    @Override
    public scala.runtime.BoxedUnit apply(SparkSessionExtensions extensions) {
        extensions.injectOptimizerRule(DistinctConstants::new);
        extensions.injectCheckRule(
                session ->
                        plan -> {
                            Inserts.check(plan);
                            return scala.runtime.BoxedUnit.UNIT;
                        });
        return scala.runtime.BoxedUnit.UNIT;
    }
}
