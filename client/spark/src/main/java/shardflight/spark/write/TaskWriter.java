package shardflight.spark.write;

import com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.types.StructType;
import shardflight.spark.flight.Connection;
import shardflight.spark.flight.Put;
import shardflight.spark.types.Types;

/** One task's rows as one write stream, which opens with the first batch. */
final class TaskWriter implements DataWriter<InternalRow> {
    private static final long BATCH_BYTES = 2 << 20;
    private static final int BATCH_ROWS = 16_384;

    private final Connection connection;
    private final ObjectNode command;
    private final StructType schema;
    private final VectorSchemaRoot root;
    private Put put;
    private int rows;
    private long bytes;

    TaskWriter(Connection connection, ObjectNode command, StructType schema) {
        this.connection = connection;
        this.command = command;
        this.schema = schema;
        root = VectorSchemaRoot.create(new Schema(Types.toArrow(schema)), Connection.ALLOCATOR);
        root.allocateNew();
    }

    @Override
    public void write(InternalRow row) {
        bytes += Cells.setAll(root.getFieldVectors(), rows++, schema, row);
        if (rows == BATCH_ROWS || bytes >= BATCH_BYTES) {
            flush();
        }
    }

    /** Even without rows, this makes a missing index and does the command's refresh. */
    Put open() {
        if (put == null) {
            put = new Put(connection, command, root);
        }
        return put;
    }

    private void flush() {
        root.setRowCount(rows);
        open().send();
        root.allocateNew();
        rows = 0;
        bytes = 0;
    }

    @Override
    public WriterCommitMessage commit() {
        if (rows > 0) {
            flush();
        }
        if (put != null) {
            put.finish();
        }
        return new Written(put != null);
    }

    @Override
    public void abort() {
        // Nothing is rolled back; closing breaks the stream off.
    }

    @Override
    public void close() {
        if (put != null) {
            put.close();
        }
        root.close();
    }

    static final class Written implements WriterCommitMessage {
        private static final long serialVersionUID = 1;

        final boolean anyRows;

        Written(boolean anyRows) {
            this.anyRows = anyRows;
        }
    }
}
