package shardflight.spark.read;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.spark.sql.types.StructType;
import shardflight.spark.flight.Json;
import shardflight.spark.flight.ShardflightException;
import shardflight.spark.types.Types;

/**
 * Holds a scan to the schema that its table was loaded with, where that depends on the documents:
 * in a transfer, and where empty fields may have been dropped. A value that the schema has no place
 * for then fails the scan.
 */
final class SavedSchema {
    // The server keeps so many empty fields.
    private static final int MOST_EMPTY_FIELDS = 100;

    private SavedSchema() {}

    static boolean isNeeded(Source source) {
        ObjectNode request = source.options.readRequest();
        String emptyFields = request.path("empty_fields").asText();
        if (request.has("schema") || !Source.isPlain(source.options)) {
            return false;
        }
        if (Source.isTransfer(source.options) || emptyFields.equals("drop")) {
            return !source.isDefinition();
        }
        try {
            return !emptyFields.equals("keep")
                    && isWide(source.connection.describe(request.path("index").asText()));
        } catch (ShardflightException hidden) {
            return !source.isDefinition(); // the user may read the index, but not its mapping
        }
    }

    private static boolean isWide(JsonNode definition) {
        return definition != null && leaves(definition.path("mappings")) > MOST_EMPTY_FIELDS;
    }

    private static int leaves(JsonNode mapping) {
        int count = 0;
        for (JsonNode member : mapping.path("properties")) {
            count += leaves(member);
        }
        return Math.max(1, count);
    }

    /** {@code request} already names the columns that are {@code wanted}. */
    static void addTo(ObjectNode request, Source source, StructType wanted) {
        List<String> names = List.of(wanted.fieldNames());
        List<Field> fields = new ArrayList<>(source.fields);
        Source.METADATA.stream()
                .filter(field -> names.contains(field.getName()))
                .filter(field -> Types.member(source.fields, field.getName()) == null)
                .forEach(fields::add);
        if (names.isEmpty() || names.stream().anyMatch(name -> Types.member(fields, name) == null)) {
            return; // no field is read, or the user's own schema names another
        }
        List<String> asked = Json.strings(source.options.readRequest().path("columns"));
        boolean isWhole =
                (asked.contains("*") || asked.stream().allMatch(name -> name.startsWith("-")))
                        && fields.stream().allMatch(field -> names.contains(field.getName()));
        if (isWhole) {
            ((ArrayNode) request.get("columns")).add("*");
        }
        byte[] schema = new Schema(fields).serializeAsMessage();
        request.put("schema", Base64.getEncoder().encodeToString(schema));
        request.put("empty_fields", "drop");
    }
}
