package shardflight.spark;

import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.SparkSessionExtensionsProvider;
import shardflight.spark.spatial.Functions;
import shardflight.spark.spatial.SpatialPushdown;

/**
 * For {@code spark.sql.extensions}: the ST_ functions, and the rule that hands them to the server.
 */
public final class ShardflightExtensions implements SparkSessionExtensionsProvider {
    @Override
    public scala.runtime.BoxedUnit apply(SparkSessionExtensions extensions) {
        Functions.register(extensions);
        extensions.injectOptimizerRule(session -> new SpatialPushdown());
        return new ShardflightGuards().apply(extensions);
    }
}
