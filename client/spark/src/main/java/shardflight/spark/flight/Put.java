package shardflight.spark.flight;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.Supplier;
import org.apache.arrow.flight.FlightCallHeaders;
import org.apache.arrow.flight.FlightClient;
import org.apache.arrow.flight.FlightDescriptor;
import org.apache.arrow.flight.FlightRuntimeException;
import org.apache.arrow.flight.PutResult;
import org.apache.arrow.vector.VectorSchemaRoot;

/** One write stream. It fails unless the server counts every row as written. */
public final class Put implements AutoCloseable {
    private static final int ERRORS_SHOWN = 3;

    private final Connection connection;
    private final VectorSchemaRoot root;
    private final Reports reports = new Reports();
    private final FlightClient.ClientStreamListener stream;
    private long sent;

    public Put(Connection connection, ObjectNode command, VectorSchemaRoot root) {
        this.connection = connection;
        this.root = root;
        FlightDescriptor descriptor = Connection.command(command.deepCopy().put("progress", true));
        stream =
                connection
                        .client(connection.uri())
                        .startPut(
                                descriptor,
                                root,
                                reports,
                                connection.headers(new FlightCallHeaders()));
    }

    /** Sends what the root holds now. */
    public void send() {
        // Flight's own wait for room spins, and has no time limit.
        await(() -> stream.isReady() || reports.last != null);
        if (reports.last != null || reports.ended) {
            finish();
            throw new IllegalStateException("The server ended the write before its last row.");
        }
        sent += root.getRowCount();
        stream.putNext();
    }

    public void finish() {
        stream.completed();
        await(() -> false);
        JsonNode last = reports.last;
        if (last != null && last.path("failed").asLong() > 0) {
            throw new IllegalStateException(
                    last.path("failed")
                            + " rows of this task failed, and "
                            + last.path("written")
                            + " were written. The first: "
                            + reports.errors);
        }
        if (reports.failure != null) {
            throw connection.failure(reports.failure, connection.uri());
        }
        if (last == null || last.path("written").asLong() != sent || last.hasNonNull("stopped")) {
            throw new IllegalStateException(
                    "The server did not confirm all " + sent + " rows of this task: " + last);
        }
    }

    private void await(Supplier<Boolean> condition) {
        long start = System.currentTimeMillis();
        while (!reports.ended && !condition.get()) {
            if (System.currentTimeMillis() - Math.max(start, reports.heard)
                    > connection.timeoutSeconds * 1000) {
                throw ShardflightException.silent(connection.uri(), connection.timeoutSeconds);
            }
            Rows.pause(2);
        }
    }

    @Override
    public void close() {
        if (!reports.ended) {
            stream.error(new IllegalStateException("The task ended before its write."));
        }
    }

    private static final class Reports implements FlightClient.PutListener {
        final List<String> errors = Collections.synchronizedList(new ArrayList<>());
        volatile JsonNode last;
        volatile FlightRuntimeException failure;
        volatile boolean ended;
        volatile long heard;

        @Override
        public void onNext(PutResult result) {
            heard = System.currentTimeMillis();
            JsonNode report = Json.parse(result.getApplicationMetadata());
            for (JsonNode error : report.path("errors")) {
                if (errors.size() < ERRORS_SHOWN) {
                    errors.add(error.toString());
                }
            }
            if (report.path("done").asBoolean()) {
                last = report;
            }
        }

        @Override
        public void onError(Throwable error) {
            failure = org.apache.arrow.flight.grpc.StatusUtils.fromThrowable(error);
            ended = true;
        }

        @Override
        public void onCompleted() {
            ended = true;
        }

        @Override
        public boolean isCancelled() {
            return ended;
        }

        @Override
        public void getResult() {
            // Put waits by itself, with a time limit.
        }
    }
}
