package shardflight.spark.read;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.plans.logical.Command;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionEnd;

/** The scans that nothing can run again once their query has ended. */
final class Spent {
    /** These actions plan a query of their own, where {@code collect} runs the DataFrame's. */
    private static final Set<String> SINGLE_USE = Set.of("count", "head", "tail", "isEmpty");

    private Spent() {}

    /** A cached or checkpointed DataFrame is a leaf of the plan, so its scans are not among them. */
    static List<Scan> by(SparkListenerSQLExecutionEnd end) {
        List<Scan> scans = new ArrayList<>();
        QueryExecution query = end.qe();
        boolean singleUse =
                query != null
                        && (query.logical() instanceof Command
                                || end.executionName().exists(SINGLE_USE::contains));
        // Asking a query that failed earlier for its plan would optimize it again, on this thread.
        if (singleUse && query.tracker().phases().contains("optimization")) {
            query.optimizedPlan()
                    .foreach(
                            node -> {
                                if (node instanceof DataSourceV2ScanRelation) {
                                    scans.add(((DataSourceV2ScanRelation) node).scan());
                                }
                                return scala.runtime.BoxedUnit.UNIT;
                            });
        }
        return scans;
    }
}
