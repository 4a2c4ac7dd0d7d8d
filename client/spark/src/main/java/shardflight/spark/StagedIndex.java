package shardflight.spark;

import java.util.Set;
import org.apache.spark.sql.connector.catalog.StagedTable;
import org.apache.spark.sql.connector.catalog.SupportsWrite;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.SupportsTruncate;
import org.apache.spark.sql.connector.write.Write;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.types.StructType;
import shardflight.spark.flight.Options;
import shardflight.spark.write.Append;

/** The index of a CREATE TABLE AS. Its first rows make it, and a failure deletes it. */
final class StagedIndex implements StagedTable, SupportsWrite {
    private final Options options;
    private final StructType schema;
    private boolean isWritten;

    StagedIndex(Options options, StructType schema) {
        this.options = options;
        this.schema = schema;
    }

    @Override
    public String name() {
        return options.get("index", "");
    }

    @Override
    @SuppressWarnings("deprecation")
    public StructType schema() {
        return schema;
    }

    @Override
    public Set<TableCapability> capabilities() {
        return Set.of(TableCapability.BATCH_WRITE, TableCapability.TRUNCATE);
    }

    @Override
    public WriteBuilder newWriteBuilder(LogicalWriteInfo info) {
        isWritten = true;
        return new SupportsTruncate() {
            @Override
            public WriteBuilder truncate() {
                return this; // the index is new
            }

            @Override
            public Write build() {
                return new Append(options.with(info.options()), schema, Append.Mode.CREATE);
            }
        };
    }

    @Override
    public void commitStagedChanges() {
        if (!isWritten) {
            new Append(options, schema, Append.Mode.CREATE).writeNoRows();
        }
    }

    @Override
    public void abortStagedChanges() {
        // Only the write makes the index, and it deletes what it made when it is aborted.
    }
}
