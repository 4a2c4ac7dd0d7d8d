package shardflight.spark;

import java.util.Map;
import org.apache.spark.sql.connector.catalog.SessionConfigSupport;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import shardflight.spark.flight.Options;

/**
 * {@code format("shardflight")}. Settings named {@code spark.datasource.shardflight.*} are default
 * options.
 */
public final class ShardflightSource implements SessionConfigSupport, DataSourceRegister {
    // Spark asks for the schema and then for the table, which need not cost two calls.
    private ShardflightTable inferred;
    private Map<String, String> inferredFrom;

    @Override
    public String shortName() {
        return "shardflight";
    }

    @Override
    public String keyPrefix() {
        return shortName();
    }

    @Override
    public boolean supportsExternalMetadata() {
        return true;
    }

    @Override
    public synchronized StructType inferSchema(CaseInsensitiveStringMap options) {
        inferred = new ShardflightTable(new Options(options));
        inferredFrom = options.asCaseSensitiveMap();
        return inferred.schema();
    }

    @Override
    public synchronized Table getTable(
            StructType schema, Transform[] partitioning, Map<String, String> options) {
        if (partitioning.length > 0) {
            throw new IllegalArgumentException(
                    "An index has no partition columns; use the option 'index_column' or 'routing'.");
        }
        boolean known =
                inferred != null
                        && inferred.schema().equals(schema)
                        && inferredFrom.equals(options);
        return known ? inferred : new ShardflightTable(new Options(options), schema);
    }
}
