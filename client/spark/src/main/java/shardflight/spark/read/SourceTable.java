package shardflight.spark.read;

import org.apache.spark.sql.connector.catalog.SupportsRead;

/** A table whose scans come from a {@link Source}, to which the spatial rule can add conditions. */
public interface SourceTable extends SupportsRead {
    Source source();

    SourceTable reading(Source narrowed);

    /** Whether someone chose the order of the columns. A mapping keeps none by itself. */
    boolean hasOrder();
}
