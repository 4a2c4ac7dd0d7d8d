package shardflight.spark.types;

import java.util.List;
import java.util.stream.Collectors;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** Fields whose names differ only in case, which Spark by default takes one for the other. */
public final class Twins {
    private Twins() {}

    /** Refuses a scan that wants one of them, at any depth. */
    public static void refuse(List<Field> fields, StructType wanted) {
        if (!SQLConf.get().caseSensitiveAnalysis()) {
            refuse(fields, wanted, "");
        }
    }

    private static void refuse(List<Field> fields, DataType wanted, String prefix) {
        if (wanted instanceof ArrayType && fields.size() == 1) {
            refuse(fields.get(0).getChildren(), ((ArrayType) wanted).elementType(), prefix);
        }
        if (!(wanted instanceof StructType)) {
            return;
        }
        for (StructField column : ((StructType) wanted).fields()) {
            List<Field> twins =
                    fields.stream()
                            .filter(field -> field.getName().equalsIgnoreCase(column.name()))
                            .collect(Collectors.toList());
            if (twins.size() > 1) {
                throw new IllegalArgumentException(
                        twins.stream()
                                        .map(twin -> "'" + prefix + twin.getName() + "'")
                                        .collect(Collectors.joining(" and "))
                                + " differ only in case. Set spark.sql.caseSensitive to true, or"
                                + " leave one out with the option 'columns': *,-"
                                + prefix
                                + twins.get(0).getName());
            }
            for (Field field : twins) {
                refuse(field.getChildren(), column.dataType(), prefix + field.getName() + ".");
            }
        }
    }
}
