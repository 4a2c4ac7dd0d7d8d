package shardflight.spark;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.StagedTable;
import org.apache.spark.sql.connector.catalog.StagingTableCatalog;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import shardflight.spark.flight.Options;
import shardflight.spark.flight.ShardflightException;
import shardflight.spark.write.Append;

/**
 * Every index, alias, data stream, view and collection as a table. Its settings are the options of
 * all of them.
 */
public final class ShardflightCatalog implements StagingTableCatalog {
    private String name;
    private Options options;

    @Override
    public void initialize(String catalogName, CaseInsensitiveStringMap settings) {
        name = catalogName;
        options = new Options(settings);
    }

    @Override
    public String name() {
        return name;
    }

    @Override
    public Identifier[] listTables(String[] namespace) {
        if (namespace.length > 0) {
            throw new IllegalArgumentException(
                    "The catalog "
                            + name
                            + " has no namespaces; write SHOW TABLES IN "
                            + name
                            + ".");
        }
        return options.connection().names().stream()
                .map(index -> Identifier.of(namespace, index))
                .toArray(Identifier[]::new);
    }

    @Override
    public Table loadTable(Identifier table) throws NoSuchTableException {
        return load(table, optionsOf(table));
    }

    /** From 3.5.3, Spark calls this for a table that it writes to, which needs its empty fields. */
    public Table loadTable(Identifier table, Set<?> writePrivileges) throws NoSuchTableException {
        return load(table, optionsOf(table).with(Map.of("empty_fields", "keep")));
    }

    private static Table load(Identifier table, Options own) throws NoSuchTableException {
        try {
            return new ShardflightTable(own);
        } catch (ShardflightException error) {
            if (error.isNotFound()) {
                throw new NoSuchTableException(table);
            }
            throw error;
        }
    }

    @Override
    @SuppressWarnings("deprecation")
    public Table createTable(
            Identifier table,
            StructType schema,
            Transform[] partitioning,
            Map<String, String> properties) {
        Options own = optionsOf(table, partitioning, properties);
        new Append(own, schema, Append.Mode.CREATE).writeNoRows();
        return new ShardflightTable(own, schema, null);
    }

    @Override
    @SuppressWarnings("deprecation")
    public StagedTable stageCreate(
            Identifier table,
            StructType schema,
            Transform[] partitioning,
            Map<String, String> properties) {
        return new StagedIndex(optionsOf(table, partitioning, properties), schema);
    }

    @Override
    @SuppressWarnings("deprecation")
    public StagedTable stageReplace(
            Identifier table,
            StructType schema,
            Transform[] partitioning,
            Map<String, String> properties) {
        throw new UnsupportedOperationException(
                "Shardflight does not replace an index; INSERT OVERWRITE replaces its documents.");
    }

    @Override
    @SuppressWarnings("deprecation")
    public StagedTable stageCreateOrReplace(
            Identifier table,
            StructType schema,
            Transform[] partitioning,
            Map<String, String> properties) {
        return tableExists(table)
                ? stageReplace(table, schema, partitioning, properties)
                : stageCreate(table, schema, partitioning, properties);
    }

    private Options optionsOf(
            Identifier table, Transform[] partitioning, Map<String, String> properties) {
        if (partitioning.length > 0) {
            throw new IllegalArgumentException(
                    "An index has no partition columns; leave PARTITIONED BY out.");
        }
        Map<String, String> given = new HashMap<>();
        properties.forEach(
                (key, value) -> {
                    if (!Set.of(PROP_OWNER, PROP_PROVIDER, PROP_COMMENT).contains(key)) {
                        given.put(
                                key.startsWith(OPTION_PREFIX)
                                        ? key.substring(OPTION_PREFIX.length())
                                        : key,
                                value);
                    }
                });
        return optionsOf(table).with(given);
    }

    /** An index's name may hold dots, which Spark takes for namespaces. */
    private Options optionsOf(Identifier table) {
        List<String> parts = new ArrayList<>(List.of(table.namespace()));
        parts.add(table.name());
        return options.with(Map.of("index", String.join(".", parts)));
    }

    @Override
    public Table alterTable(Identifier table, TableChange... changes) {
        throw refusal("alter");
    }

    @Override
    public boolean dropTable(Identifier table) {
        throw refusal("drop");
    }

    @Override
    public void renameTable(Identifier from, Identifier to) {
        throw refusal("rename");
    }

    private static UnsupportedOperationException refusal(String verb) {
        return new UnsupportedOperationException(
                "Shardflight does not " + verb + " indexes; use OpenSearch's own API.");
    }
}
