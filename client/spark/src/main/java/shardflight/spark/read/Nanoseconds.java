package shardflight.spark.read;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import shardflight.spark.flight.Json;
import shardflight.spark.flight.Options;
import shardflight.spark.types.Types;

/** Spark has no time finer than a microsecond, so a transfer reads date_nanos fields as text. */
final class Nanoseconds {
    private Nanoseconds() {}

    /** The paths of the times that Spark would cut. */
    static List<String> paths(List<Field> fields, String prefix) {
        List<String> paths = new ArrayList<>();
        for (Field field : fields) {
            Field item = Types.item(field);
            if (Types.isCut(item)) {
                paths.add(prefix + field.getName());
            }
            paths.addAll(paths(item.getChildren(), prefix + field.getName() + "."));
        }
        return paths;
    }

    static Options asText(Options options, List<String> paths) {
        ObjectNode types = Json.object();
        options.readRequest().path("types").fields().forEachRemaining(
                each -> types.set(each.getKey(), each.getValue()));
        paths.forEach(path -> types.put(path, "VARCHAR"));
        return options.with(Map.of("types", types.toString()));
    }

    /** The field with a note of what it was on each of the paths, for a write to map it by. */
    static Field marked(Field field, String path, List<String> paths) {
        List<Field> children = new ArrayList<>();
        for (Field child : field.getChildren()) {
            children.add(
                    marked(child, Types.isList(field) ? path : path + "." + child.getName(), paths));
        }
        Map<String, String> metadata = new HashMap<>(field.getMetadata());
        if (children.isEmpty() && paths.contains(path)) {
            metadata.put(Types.FIELD_TYPE, "date_nanos");
        }
        return new Field(
                field.getName(),
                new FieldType(field.isNullable(), field.getType(), field.getDictionary(), metadata),
                children);
    }
}
