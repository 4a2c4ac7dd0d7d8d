package shardflight.spark.types;

import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.arrow.vector.types.DateUnit;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.MetadataBuilder;
import org.apache.spark.sql.types.StructType;

/** Arrow's types as Spark's, and Spark's as Arrow's. */
public final class Types {
    public static final String EXTENSION = "ARROW:extension:name";

    /** The type of a column's field, where Spark has none like it. */
    public static final String FIELD_TYPE = "shardflight:field_type";

    private static final List<String> KEPT_METADATA =
            List.of(EXTENSION, "ARROW:extension:metadata", FIELD_TYPE);
    private static final org.apache.arrow.vector.types.TimeUnit MICROS =
            org.apache.arrow.vector.types.TimeUnit.MICROSECOND;
    private static final Map<DataType, ArrowType> PLAIN =
            Map.ofEntries(
                    Map.entry(DataTypes.BooleanType, ArrowType.Bool.INSTANCE),
                    Map.entry(DataTypes.ByteType, new ArrowType.Int(8, true)),
                    Map.entry(DataTypes.ShortType, new ArrowType.Int(16, true)),
                    Map.entry(DataTypes.IntegerType, new ArrowType.Int(32, true)),
                    Map.entry(DataTypes.LongType, new ArrowType.Int(64, true)),
                    Map.entry(
                            DataTypes.FloatType,
                            new ArrowType.FloatingPoint(FloatingPointPrecision.SINGLE)),
                    Map.entry(
                            DataTypes.DoubleType,
                            new ArrowType.FloatingPoint(FloatingPointPrecision.DOUBLE)),
                    Map.entry(DataTypes.StringType, ArrowType.Utf8.INSTANCE),
                    Map.entry(DataTypes.BinaryType, ArrowType.Binary.INSTANCE),
                    Map.entry(DataTypes.DateType, new ArrowType.Date(DateUnit.DAY)),
                    Map.entry(DataTypes.TimestampType, new ArrowType.Timestamp(MICROS, "UTC")),
                    Map.entry(DataTypes.TimestampNTZType, new ArrowType.Timestamp(MICROS, null)),
                    Map.entry(DataTypes.NullType, ArrowType.Null.INSTANCE));
    private static final Map<Integer, DataType> UNSIGNED =
            Map.of(
                    8, DataTypes.ShortType,
                    16, DataTypes.IntegerType,
                    32, DataTypes.LongType,
                    64, DataTypes.createDecimalType(20, 0));

    private Types() {}

    public static StructType toSpark(List<Field> fields) {
        Set<String> names = new HashSet<>();
        StructType struct = new StructType();
        for (Field field : fields) {
            if (!names.add(field.getName())) {
                throw new IllegalArgumentException(
                        "Two columns are named '" + field.getName() + "'; rename one in the SQL.");
            }
            MetadataBuilder metadata = new MetadataBuilder();
            Field item = item(field);
            if (item.getType().equals(new ArrowType.Int(64, false))) {
                metadata.putString(FIELD_TYPE, "unsigned_long");
            }
            Map<String, String> found = item.getMetadata();
            KEPT_METADATA.stream()
                    .filter(found::containsKey)
                    .forEach(key -> metadata.putString(key, found.get(key)));
            struct = struct.add(field.getName(), toSpark(field), true, metadata.build());
        }
        return struct;
    }

    public static DataType toSpark(Field field) {
        ArrowType type = field.getType();
        if (type instanceof ArrowType.Struct) {
            return toSpark(field.getChildren());
        }
        if (isList(field)) {
            return DataTypes.createArrayType(toSpark(field.getChildren().get(0)));
        }
        if (type instanceof ArrowType.Map) {
            List<Field> entry = field.getChildren().get(0).getChildren();
            return DataTypes.createMapType(toSpark(entry.get(0)), toSpark(entry.get(1)));
        }
        if (type instanceof ArrowType.Timestamp) {
            return ((ArrowType.Timestamp) type).getTimezone() == null
                    ? DataTypes.TimestampNTZType
                    : DataTypes.TimestampType;
        }
        if (type instanceof ArrowType.Int && !((ArrowType.Int) type).getIsSigned()) {
            return UNSIGNED.get(((ArrowType.Int) type).getBitWidth());
        }
        if (type instanceof ArrowType.FixedSizeBinary) {
            return DataTypes.BinaryType;
        }
        if (type instanceof ArrowType.Decimal && ((ArrowType.Decimal) type).getBitWidth() == 128) {
            return DataTypes.createDecimalType(
                    ((ArrowType.Decimal) type).getPrecision(),
                    ((ArrowType.Decimal) type).getScale());
        }
        for (Map.Entry<DataType, ArrowType> pair : PLAIN.entrySet()) {
            if (pair.getValue().equals(type)
                    && field.getDictionary() == null
                    && !(type instanceof ArrowType.Null)) {
                return pair.getKey();
            }
        }
        throw new IllegalArgumentException(
                "Spark has no type for '"
                        + field.getName()
                        + "', a "
                        + type
                        + "; leave it out with the option 'columns', or cast it in 'sql'.");
    }

    public static boolean isList(Field field) {
        return field.getType() instanceof ArrowType.List
                || field.getType() instanceof ArrowType.FixedSizeList;
    }

    /** The field of the values, beneath any lists. */
    public static Field item(Field field) {
        return isList(field) ? item(field.getChildren().get(0)) : field;
    }

    /** Whether Spark sees less of a value than the server does. */
    public static boolean isCut(Field field) {
        return field.getType() instanceof ArrowType.Timestamp
                && ((ArrowType.Timestamp) field.getType()).getUnit()
                        == org.apache.arrow.vector.types.TimeUnit.NANOSECOND;
    }

    /** Null if there is none. */
    public static Field member(List<Field> fields, String name) {
        return fields.stream()
                .filter(field -> field.getName().equals(name))
                .findFirst()
                .orElse(null);
    }

    /** Whether the field holds what Spark expects. A struct may hold more. */
    public static boolean fits(Field field, DataType expected) {
        if (field == null) {
            return false;
        }
        if (expected instanceof StructType) {
            return field.getType() instanceof ArrowType.Struct
                    && Arrays.stream(((StructType) expected).fields())
                            .allMatch(
                                    each ->
                                            fits(
                                                    member(field.getChildren(), each.name()),
                                                    each.dataType()));
        }
        if (expected instanceof ArrayType) {
            return isList(field)
                    && fits(field.getChildren().get(0), ((ArrayType) expected).elementType());
        }
        if (expected instanceof MapType) {
            if (!(field.getType() instanceof ArrowType.Map)) {
                return false;
            }
            List<Field> entry = field.getChildren().get(0).getChildren();
            return fits(entry.get(0), ((MapType) expected).keyType())
                    && fits(entry.get(1), ((MapType) expected).valueType());
        }
        return toSpark(field).equals(expected);
    }

    public static List<Field> toArrow(StructType struct) {
        return Arrays.stream(struct.fields())
                .map(each -> toArrow(each.name(), each.dataType(), each.metadata(), true))
                .collect(Collectors.toList());
    }

    private static Field toArrow(String name, DataType type, Metadata metadata, boolean nullable) {
        if (type instanceof StructType) {
            return new Field(
                    name,
                    new FieldType(nullable, ArrowType.Struct.INSTANCE, null),
                    toArrow((StructType) type));
        }
        if (type instanceof ArrayType) {
            Field item = toArrow("item", ((ArrayType) type).elementType(), metadata, true);
            return new Field(
                    name, new FieldType(nullable, ArrowType.List.INSTANCE, null), List.of(item));
        }
        if (type instanceof MapType) {
            Field entries =
                    new Field(
                            "entries",
                            FieldType.notNullable(ArrowType.Struct.INSTANCE),
                            List.of(
                                    toArrow(
                                            "key",
                                            ((MapType) type).keyType(),
                                            Metadata.empty(),
                                            false),
                                    toArrow(
                                            "value",
                                            ((MapType) type).valueType(),
                                            Metadata.empty(),
                                            true)));
            return new Field(
                    name,
                    new FieldType(nullable, new ArrowType.Map(false), null),
                    List.of(entries));
        }
        ArrowType plain =
                type instanceof DecimalType
                        ? new ArrowType.Decimal(
                                ((DecimalType) type).precision(), ((DecimalType) type).scale(), 128)
                        : PLAIN.get(type);
        if (plain == null) {
            throw new IllegalArgumentException(
                    "'"
                            + name
                            + "' is a "
                            + type.simpleString()
                            + ", which cannot be written; cast it.");
        }
        Map<String, String> kept = new HashMap<>();
        KEPT_METADATA.stream()
                .filter(metadata::contains)
                .forEach(key -> kept.put(key, metadata.getString(key)));
        return new Field(name, new FieldType(nullable, plain, null, kept), null);
    }
}
