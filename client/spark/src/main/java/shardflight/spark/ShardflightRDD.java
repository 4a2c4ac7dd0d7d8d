package shardflight.spark;

import java.util.Map;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import scala.Tuple2;

/**
 * An index as an RDD, whose partitions prefer the hosts of their shards. From Scala, add {@code
 * .rdd}.
 */
public final class ShardflightRDD {
    private ShardflightRDD() {}

    public static JavaRDD<Row> rows(SparkSession spark, String index, Map<String, String> options) {
        return spark.read().format("shardflight").options(options).load(index).javaRDD();
    }

    /** Each document's id, and its {@code _source} as JSON text. */
    public static JavaPairRDD<String, String> documents(
            SparkSession spark, String index, Map<String, String> options) {
        return spark.read()
                .format("shardflight")
                .options(options)
                .option("columns", "_id,_source")
                .load(index)
                .javaRDD()
                .mapToPair(row -> new Tuple2<>(row.getString(0), row.getString(1)));
    }
}
