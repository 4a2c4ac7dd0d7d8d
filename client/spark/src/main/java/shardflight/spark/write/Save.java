package shardflight.spark.write;

import java.util.HashMap;
import java.util.Map;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.connector.write.V1Write;
import org.apache.spark.sql.sources.InsertableRelation;
import shardflight.spark.flight.Options;

/**
 * A frame saved in one of the four modes. Spark tells only its older interface for sources which
 * mode was asked, so a save goes through that, and from here to {@link Append}.
 */
public final class Save implements V1Write {
    /** The option that marks the second of those steps. */
    public static final String DIRECT = "__shardflight_direct";

    private final Options options;
    private final SaveMode mode;

    public Save(Options options, SaveMode mode) {
        this.options = options;
        this.mode = mode;
    }

    @Override
    public InsertableRelation toInsertableRelation() {
        return (frame, overwrite) -> run(frame);
    }

    public void run(Dataset<Row> frame) {
        if (mode == SaveMode.Ignore || mode == SaveMode.ErrorIfExists) {
            String index = options.onlyIndex("The modes error, which is the default, and ignore");
            if (options.connection().describe(index) != null) {
                if (mode == SaveMode.Ignore) {
                    return;
                }
                throw new IllegalArgumentException(
                        "'" + index + "' already exists; save with the mode append or overwrite.");
            }
        }
        Map<String, String> direct = new HashMap<>(options.asMap());
        direct.put(DIRECT, mode.name());
        frame.write()
                .format("shardflight")
                .options(direct)
                .mode(mode == SaveMode.Overwrite ? "overwrite" : "append")
                .save();
    }
}
