package shardflight.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.UUID;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.write.BatchWrite;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.DataWriterFactory;
import org.apache.spark.sql.connector.write.PhysicalWriteInfo;
import org.apache.spark.sql.connector.write.Write;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.MetadataBuilder;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import shardflight.spark.flight.Connection;
import shardflight.spark.flight.Json;
import shardflight.spark.flight.Options;
import shardflight.spark.flight.ShardflightException;
import shardflight.spark.types.Types;

/** A DataFrame into an index: a write stream for each of its partitions. */
public final class Append implements Write, BatchWrite, DataWriterFactory {
    private static final long serialVersionUID = 1;

    /** What becomes of the index, besides its new rows. */
    public enum Mode {
        APPEND,
        /** Its earlier documents are deleted, once every row is written. */
        OVERWRITE,
        /** It is deleted if the write fails. */
        CREATE
    }

    private final Connection connection;
    private final String command;
    private final StructType schema;
    private final String job = UUID.randomUUID().toString();
    private final Mode mode;
    private final boolean namesTargets;
    private transient JsonNode earlier;

    public Append(Options options, StructType columns, Mode mode) {
        this.mode = mode;
        connection = options.connection();
        namesTargets = options.namesTargets();
        ObjectNode own = options.writeCommand();
        if (!own.has("ignore_case") && !SQLConf.get().caseSensitiveAnalysis()) {
            own.put("ignore_case", true);
        }
        if (mode == Mode.OVERWRITE) {
            options.onlyIndex("The mode overwrite");
            if (own.has("version") || !own.path("op").asText("index").equals("index")) {
                throw new IllegalArgumentException(
                        "The mode overwrite replaces documents, so it takes no op or version.");
            }
        }
        command = own.toString();
        schema = withGeometry(columns, Json.strings(options.list("geometry")));
        Types.toArrow(schema); // refuses a type before any task runs
    }

    private static StructType withGeometry(StructType columns, List<String> names) {
        StructField[] fields = columns.fields().clone();
        for (String name : names) {
            int position = List.of(columns.fieldNames()).indexOf(name);
            if (position < 0 || !fields[position].dataType().equals(DataTypes.BinaryType)) {
                throw new IllegalArgumentException(
                        "The option 'geometry' names '"
                                + name
                                + "', which is no binary column of WKB.");
            }
            Metadata metadata =
                    new MetadataBuilder().putString(Types.EXTENSION, "geoarrow.wkb").build();
            fields[position] = new StructField(name, DataTypes.BinaryType, true, metadata);
        }
        return new StructType(fields);
    }

    @Override
    public String description() {
        return "Shardflight " + command;
    }

    @Override
    public BatchWrite toBatch() {
        return this;
    }

    @Override
    public DataWriterFactory createBatchWriterFactory(PhysicalWriteInfo info) {
        if (mode == Mode.OVERWRITE) {
            earlier = connection.action("mark_documents", command().retain("index"));
        }
        return this;
    }

    @Override
    public DataWriter<InternalRow> createWriter(int partition, long task) {
        ObjectNode own = command();
        // Every attempt of a task generates the same ids, so it writes over the earlier ones.
        long bits =
                UUID.nameUUIDFromBytes((job + partition).getBytes(StandardCharsets.UTF_8))
                        .getLeastSignificantBits();
        byte[] prefix =
                java.nio.ByteBuffer.allocate(9).put((byte) job.hashCode()).putLong(bits).array();
        own.put("id_prefix", Base64.getUrlEncoder().encodeToString(prefix));
        own.put("job", job);
        if (!namesTargets) {
            own.put("refresh", false); // the driver does it once for all
        }
        return new TaskWriter(connection, own, schema);
    }

    @Override
    public void commit(WriterCommitMessage[] messages) {
        boolean anyRows =
                Arrays.stream(messages).anyMatch(each -> ((TaskWriter.Written) each).anyRows);
        endJob(false);
        while (earlier != null && !earlier.path("marks").isEmpty()) {
            earlier = connection.action("delete_marked", earlier);
        }
        if (!namesTargets && (!anyRows || command().path("refresh").asBoolean())) {
            writeNoRows();
        }
    }

    /** Makes the index if it is missing. */
    public void writeNoRows() {
        try (TaskWriter writer = new TaskWriter(connection, command(), schema)) {
            writer.open().finish();
        }
    }

    @Override
    public void abort(WriterCommitMessage[] messages) {
        // OpenSearch has no transactions: what was written to an earlier index stays.
        endJob(mode == Mode.CREATE && !namesTargets);
    }

    /** No task can write after this, as a late speculative copy otherwise might. */
    private void endJob(boolean discards) {
        ObjectNode end = Json.object().put("job", job);
        if (discards) {
            end.set("discard", command().get("index"));
        }
        try {
            connection.action("end_job", end);
        } catch (ShardflightException failure) {
            // A server that cannot be reached has no streams left to stop.
            if (discards) {
                throw failure;
            }
        }
    }

    private ObjectNode command() {
        return (ObjectNode) Json.parse(command, "The command");
    }
}
