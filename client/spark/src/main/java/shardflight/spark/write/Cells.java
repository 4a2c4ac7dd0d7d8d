package shardflight.spark.write;

import java.math.BigDecimal;
import java.util.List;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.BitVector;
import org.apache.arrow.vector.DateDayVector;
import org.apache.arrow.vector.DecimalVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.Float8Vector;
import org.apache.arrow.vector.IntVector;
import org.apache.arrow.vector.SmallIntVector;
import org.apache.arrow.vector.TimeStampVector;
import org.apache.arrow.vector.TinyIntVector;
import org.apache.arrow.vector.VarBinaryVector;
import org.apache.arrow.vector.VarCharVector;
import org.apache.arrow.vector.complex.ListVector;
import org.apache.arrow.vector.complex.StructVector;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.SpecializedGetters;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.MapData;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.StructType;

/** Copies one of Spark's values into an Arrow vector. */
final class Cells {
    private Cells() {}

    /**
     * Returns about how many bytes the value takes. A vector's cells are null until they are set.
     */
    static long set(
            FieldVector vector, int row, DataType type, SpecializedGetters values, int position) {
        if (values.isNullAt(position)) {
            return 1;
        }
        switch (vector.getMinorType()) {
            case BIT:
                ((BitVector) vector).setSafe(row, values.getBoolean(position) ? 1 : 0);
                return 1;
            case TINYINT:
                ((TinyIntVector) vector).setSafe(row, values.getByte(position));
                return 1;
            case SMALLINT:
                ((SmallIntVector) vector).setSafe(row, values.getShort(position));
                return 2;
            case INT:
                ((IntVector) vector).setSafe(row, values.getInt(position));
                return 4;
            case DATEDAY:
                ((DateDayVector) vector).setSafe(row, values.getInt(position));
                return 4;
            case BIGINT:
                ((BigIntVector) vector).setSafe(row, values.getLong(position));
                return 8;
            case TIMESTAMPMICRO:
            case TIMESTAMPMICROTZ:
                ((TimeStampVector) vector).setSafe(row, values.getLong(position));
                return 8;
            case FLOAT4:
                ((Float4Vector) vector).setSafe(row, values.getFloat(position));
                return 4;
            case FLOAT8:
                ((Float8Vector) vector).setSafe(row, values.getDouble(position));
                return 8;
            case DECIMAL:
                DecimalType decimal = (DecimalType) type;
                BigDecimal number =
                        values.getDecimal(position, decimal.precision(), decimal.scale())
                                .toJavaBigDecimal();
                ((DecimalVector) vector).setSafe(row, number.setScale(decimal.scale()));
                return 16;
            case VARCHAR:
                byte[] text = values.getUTF8String(position).getBytes();
                ((VarCharVector) vector).setSafe(row, text);
                return 4 + text.length;
            case VARBINARY:
                byte[] bytes = values.getBinary(position);
                ((VarBinaryVector) vector).setSafe(row, bytes);
                return 4 + bytes.length;
            case STRUCT:
                StructType struct = (StructType) type;
                ((StructVector) vector).setIndexDefined(row);
                return setAll(
                        vector.getChildrenFromFields(),
                        row,
                        struct,
                        values.getStruct(position, struct.fields().length));
            case LIST:
                return setList(
                        (ListVector) vector, row, (ArrayType) type, values.getArray(position));
            case MAP:
                return setMap((ListVector) vector, row, (MapType) type, values.getMap(position));
            default:
                throw new IllegalStateException("No writer for " + vector.getField());
        }
    }

    static long setAll(List<FieldVector> vectors, int row, StructType type, InternalRow values) {
        long size = 0;
        for (int position = 0; position < vectors.size(); position++) {
            size +=
                    set(
                            vectors.get(position),
                            row,
                            type.fields()[position].dataType(),
                            values,
                            position);
        }
        return size;
    }

    private static long setList(ListVector vector, int row, ArrayType type, ArrayData items) {
        long size = 4;
        int start = vector.startNewValue(row);
        for (int item = 0; item < items.numElements(); item++) {
            size += set(vector.getDataVector(), start + item, type.elementType(), items, item);
        }
        vector.endValue(row, items.numElements());
        return size;
    }

    private static long setMap(ListVector vector, int row, MapType type, MapData map) {
        long size = 4;
        int start = vector.startNewValue(row);
        StructVector entries = (StructVector) vector.getDataVector();
        List<FieldVector> pair = entries.getChildrenFromFields();
        for (int item = 0; item < map.numElements(); item++) {
            entries.setIndexDefined(start + item);
            size += set(pair.get(0), start + item, type.keyType(), map.keyArray(), item);
            size += set(pair.get(1), start + item, type.valueType(), map.valueArray(), item);
        }
        vector.endValue(row, map.numElements());
        return size;
    }
}
