package shardflight.spark.read;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import shardflight.spark.flight.Connection;
import shardflight.spark.flight.Json;
import shardflight.spark.flight.Options;
import shardflight.spark.flight.Plan;
import shardflight.spark.types.Types;

/**
 * What a table reads: the user's request, its schema, and the conditions that were added to it.
 * Immutable.
 */
public final class Source {
    public static final List<Field> METADATA =
            List.of(
                    Field.nullable("_id", ArrowType.Utf8.INSTANCE),
                    Field.nullable("_index", ArrowType.Utf8.INSTANCE),
                    Field.nullable("_routing", ArrowType.Utf8.INSTANCE),
                    Field.nullable("_seq_no", new ArrowType.Int(64, true)),
                    Field.nullable("_primary_term", new ArrowType.Int(64, true)),
                    Field.nullable("_version", new ArrowType.Int(64, true)),
                    Field.nullable(
                            "_score", new ArrowType.FloatingPoint(FloatingPointPrecision.SINGLE)),
                    new Field(
                            "_source",
                            new FieldType(
                                    true,
                                    ArrowType.Utf8.INSTANCE,
                                    null,
                                    Map.of(Types.EXTENSION, "arrow.json")),
                            null));

    public final Options options;
    public final Connection connection;
    public final List<Field> fields;
    public final boolean takesAggregates;
    private final List<Field> withMetadata;
    private final List<String> conditions;
    private final Known known;

    /** With the schema that the server gives. */
    public static Source of(Options options) {
        Source source = new Source(options, fieldsOf(options), List.of(), new Known(), true);
        List<String> nanos = Nanoseconds.paths(source.fields, "");
        if (!isTransfer(options) || nanos.isEmpty() || source.isDerived()) {
            return source;
        }
        Options asText = Nanoseconds.asText(options, nanos);
        List<Field> fields = new ArrayList<>();
        fieldsOf(asText).forEach(each -> fields.add(Nanoseconds.marked(each, each.getName(), nanos)));
        return new Source(asText, fields, List.of(), source.known, true);
    }

    private static List<Field> fieldsOf(Options options) {
        return options.connection().schema(options.readRequest()).getFields();
    }

    static boolean isTransfer(Options options) {
        return options.get("values", "").equals("source");
    }

    /** Whether the columns are other than an index's own fields. */
    private boolean isDerived() {
        return List.of("sql", "join", "schema").stream().anyMatch(options.readRequest()::has)
                || isDefinition();
    }

    private Source(
            Options options,
            List<Field> fields,
            List<String> conditions,
            Known known,
            boolean takesAggregates) {
        this.takesAggregates = takesAggregates;
        this.known = known;
        this.options = options;
        this.connection = options.connection();
        this.fields = fields;
        this.conditions = conditions;
        withMetadata = new ArrayList<>(fields);
        withMetadata.addAll(METADATA);
    }

    /** With the options of one read, which a catalog's table learns of late. */
    public Source with(Map<String, String> more) {
        Options merged = options.with(more);
        boolean same = merged.readRequest().equals(options.readRequest());
        Source model = same ? this : of(merged);
        return new Source(
                same ? merged : model.options,
                model.fields,
                conditions,
                model.known,
                takesAggregates);
    }

    /** Whatever the options of a read say. */
    public Source withoutAggregates() {
        return new Source(options, fields, conditions, known, false);
    }

    /** Null if the request would grow too long. */
    public Source where(String condition) {
        List<String> more = new ArrayList<>(conditions);
        more.add(condition);
        return more.stream().mapToInt(String::length).sum() > Sql.MOST_CHARACTERS
                ? null
                : new Source(options, fields, more, known, takesAggregates);
    }

    /** Whether the rows are an index's, so that a filter or a limit can go into the request. */
    public static boolean isPlain(Options options) {
        ObjectNode request = options.readRequest();
        return List.of("sql", "join", "sort", "limit").stream().noneMatch(request::has);
    }

    public boolean takesPushdown() {
        return isPlain(options) && options.flag("pushdown", true);
    }

    /** Whether the table is a view or a collection, which takes no {@code join} and no write. */
    public boolean isDefinition() {
        return isView() || kind().equals("external_collection");
    }

    private boolean isView() {
        return kind().equals("materialized_view");
    }

    /** It costs a call, so it is asked only where it matters. */
    private String kind() {
        return known.kind.updateAndGet(
                kind -> kind == null ? connection.kind(options.get("index", "*")) : kind);
    }

    /** Before any filter; -1 if the server does not say. */
    public long indexRows() {
        ObjectNode request = options.readRequest().retain("index", "consistency", "read");
        request.set("columns", Json.array(List.of()));
        try (Plan plan = connection.plan(request)) {
            return plan.rows;
        }
    }

    public Sql sql() {
        return new Sql(withMetadata, () -> !isView());
    }

    /** The user's request with the added conditions. */
    public ObjectNode request() {
        ObjectNode request = options.readRequest();
        List<String> all = new ArrayList<>(conditions);
        if (request.has("where")) {
            all.add(0, "(" + request.get("where").asText() + "\n)"); // it may end in a comment
        }
        if (!conditions.isEmpty()) {
            request.put("where", String.join(" AND ", all));
        }
        if (isPlain(options)) {
            // A filter may leave out the shards that made a column a list.
            Set<String> lists = new LinkedHashSet<>(Json.strings(request.path("arrays")));
            fields.forEach(field -> addLists(field, field.getName(), lists));
            if (!lists.isEmpty()) {
                request.set("arrays", Json.array(lists));
            }
        }
        return request;
    }

    /** Sets the request's columns to those wanted, without the members of structs that are not. */
    void project(ObjectNode request, StructType wanted) {
        List<String> columns = new ArrayList<>(List.of(wanted.fieldNames()));
        String tests =
                (request.path("where").asText() + request.path("sort") + request.path("spatial"))
                        .toLowerCase(Locale.ROOT);
        for (StructField column : wanted.fields()) {
            Field field = Types.member(fields, column.name());
            // A path that is left out is left out for conditions too.
            boolean tested =
                    Arrays.stream(column.name().toLowerCase(Locale.ROOT).split("[\"\\\\]"))
                            .allMatch(tests::contains);
            if (field != null && !tested) {
                addUnwanted(field, column.dataType(), column.name(), columns);
            }
        }
        if (!columns.isEmpty()) {
            Json.strings(request.path("columns")).stream()
                    .filter(name -> name.startsWith("-"))
                    .forEach(columns::add);
        }
        request.set("columns", Json.array(columns));
        if (!columns.isEmpty()
                && known.needsSchema.updateAndGet(
                        needs -> needs == null ? SavedSchema.isNeeded(this) : needs)) {
            SavedSchema.addTo(request, this, wanted);
        }
    }

    private static void addLists(Field field, String path, Set<String> lists) {
        if (field.getType() instanceof ArrowType.List) {
            lists.add(path);
        }
        Field item = Types.isList(field) ? field.getChildren().get(0) : field;
        if (item.getType() instanceof ArrowType.Struct) {
            item.getChildren()
                    .forEach(member -> addLists(member, path + "." + member.getName(), lists));
        }
    }

    private static void addUnwanted(
            Field field, DataType wanted, String path, List<String> columns) {
        if (wanted instanceof ArrayType && Types.isList(field)) {
            addUnwanted(
                    field.getChildren().get(0), ((ArrayType) wanted).elementType(), path, columns);
        } else if (wanted instanceof StructType
                && field.getType() instanceof ArrowType.Struct
                && !isOneField(field)) {
            StructType struct = (StructType) wanted;
            for (Field member : field.getChildren()) {
                int position = List.of(struct.fieldNames()).indexOf(member.getName());
                if (position < 0) {
                    columns.add("-" + path + "." + member.getName());
                } else {
                    addUnwanted(
                            member,
                            struct.fields()[position].dataType(),
                            path + "." + member.getName(),
                            columns);
                }
            }
        }
    }

    /**
     * Whether the struct may be a range or a join field, whose members are no paths of the mapping.
     */
    private static boolean isOneField(Field struct) {
        return struct.getChildren().stream()
                .allMatch(
                        each ->
                                Set.of("gt", "gte", "lt", "lte", "name", "parent")
                                        .contains(each.getName()));
    }

    /** What the server has been asked about a table, for all sources that derive from it. */
    private static final class Known {
        final AtomicReference<String> kind = new AtomicReference<>();
        final AtomicReference<Boolean> needsSchema = new AtomicReference<>();
    }
}
