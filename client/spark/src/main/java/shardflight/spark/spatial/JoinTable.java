package shardflight.spark.spatial;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.read.SupportsPushDownRequiredColumns;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import shardflight.spark.flight.Json;
import shardflight.spark.read.Read;
import shardflight.spark.read.Source;

/** The pairs of a spatial join, as the server makes them. */
final class JoinTable implements SupportsRead {
    private final Source left;
    private final Source right;
    private final ObjectNode join;
    private final StructType schema;

    /** For each of the table's columns, the field that it reads. */
    private final Map<String, String> leftPaths;

    private final Map<String, String> rightPaths;

    JoinTable(
            Source left,
            Source right,
            ObjectNode join,
            StructType schema,
            Map<String, String> leftPaths,
            Map<String, String> rightPaths) {
        this.left = left;
        this.right = right;
        this.join = join;
        this.schema = schema;
        this.leftPaths = leftPaths;
        this.rightPaths = rightPaths;
    }

    @Override
    public String name() {
        return left.options.get("index", "") + " JOIN " + right.options.get("index", "");
    }

    @Override
    @SuppressWarnings("deprecation")
    public StructType schema() {
        return schema;
    }

    @Override
    public Set<TableCapability> capabilities() {
        return Set.of(TableCapability.BATCH_READ);
    }

    @Override
    public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
        return new SupportsPushDownRequiredColumns() {
            private StructType columns = schema;

            @Override
            public void pruneColumns(StructType required) {
                columns = required;
            }

            @Override
            public Scan build() {
                return read(columns);
            }
        };
    }

    private Read read(StructType wanted) {
        List<StructField> ordered = new ArrayList<>();
        ObjectNode request = left.request();
        request.set("columns", columns(wanted, leftPaths, ordered));
        ObjectNode other = right.request();
        other.retain("index", "query", "where");
        other.set("columns", columns(wanted, rightPaths, ordered));
        request.set("join", other.setAll(join));
        return new Read(left, request, new StructType(ordered.toArray(StructField[]::new)), true);
    }

    private static ArrayNode columns(
            StructType wanted, Map<String, String> paths, List<StructField> ordered) {
        List<String> columns = new ArrayList<>();
        for (StructField field : wanted.fields()) {
            if (paths.containsKey(field.name())) {
                columns.add(paths.get(field.name()));
                ordered.add(field);
            }
        }
        return Json.array(columns);
    }
}
