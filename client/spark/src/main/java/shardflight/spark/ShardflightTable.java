package shardflight.spark;

import java.util.Arrays;
import java.util.Set;
import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.connector.catalog.SupportsMetadataColumns;
import org.apache.spark.sql.connector.catalog.SupportsWrite;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.Write;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import shardflight.spark.flight.Options;
import shardflight.spark.read.Leases;
import shardflight.spark.read.Pushdown;
import shardflight.spark.read.SourceTable;
import shardflight.spark.read.Source;
import shardflight.spark.types.Types;
import shardflight.spark.write.Append;

/** An index, a pattern or a request, to read and to append to. */
final class ShardflightTable implements SourceTable, SupportsWrite, SupportsMetadataColumns {
    private final Options options;
    private final StructType schema;
    private final boolean isMapped;
    private Source source;

    /** With the schema that the server gives. */
    ShardflightTable(Options options) {
        this.options = options;
        source = new Source(options);
        schema = Types.toSpark(source.fields);
        isMapped = true;
        Leases.ofActiveContext(); // from now on, so that it hears the first query begin
    }

    /** With the user's schema. The index need not exist until it is read. */
    ShardflightTable(Options options, StructType schema) {
        this.options = options;
        this.schema = schema;
        isMapped = false;
    }

    @Override
    public synchronized Source source() {
        if (source == null) {
            source = new Source(options);
        }
        return source;
    }

    @Override
    public SourceTable reading(Source narrowed) {
        ShardflightTable table = new ShardflightTable(options, schema);
        table.source = narrowed;
        return table;
    }

    @Override
    public String name() {
        return options.get("index", "sql");
    }

    @Override
    @SuppressWarnings("deprecation")
    public StructType schema() {
        return schema;
    }

    @Override
    public Set<TableCapability> capabilities() {
        return Set.of(TableCapability.BATCH_READ, TableCapability.BATCH_WRITE);
    }

    @Override
    public MetadataColumn[] metadataColumns() {
        return Source.METADATA.stream()
                .filter(field -> Source.isPlain(options))
                .map(
                        field ->
                                new MetadataColumn() {
                                    @Override
                                    public String name() {
                                        return field.getName();
                                    }

                                    @Override
                                    public DataType dataType() {
                                        return Types.toSpark(field);
                                    }
                                })
                .toArray(MetadataColumn[]::new);
    }

    @Override
    public ScanBuilder newScanBuilder(CaseInsensitiveStringMap given) {
        return new Pushdown(source().with(given), schema);
    }

    @Override
    public WriteBuilder newWriteBuilder(LogicalWriteInfo info) {
        if (isMapped && source().isDefinition()) {
            throw new IllegalArgumentException(
                    "'"
                            + name()
                            + "' is a view or a collection, which an index of that name would hide;"
                            + " write to another name.");
        }
        // Only the table's own schema is sure to say which columns are geometry or JSON.
        boolean sameColumns =
                isMapped && Arrays.equals(schema.fieldNames(), info.schema().fieldNames());
        Append append =
                new Append(options.with(info.options()), sameColumns ? schema : info.schema());
        return new WriteBuilder() {
            @Override
            public Write build() {
                return append;
            }
        };
    }

    @Override
    public String toString() {
        return "Shardflight " + name();
    }
}
