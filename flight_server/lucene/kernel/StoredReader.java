package shardflight;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Base64;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.lucene.codecs.StoredFieldsReader;
import org.apache.lucene.document.DocumentStoredFieldVisitor;
import org.apache.lucene.index.FieldInfo;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.util.BytesRef;

/**
 * Fills four columns from stored fields: _source as JSON, _id, _routing, and the mapping's stored fields as one
 * JSON object of lists. _recovery_source, which holds what the mapping excludes, is never asked for.
 */
final class StoredReader extends Lucene.Visitor {
    static final int COLUMNS = 4;
    /** With Lucene's own decompressor, each run of rows is read in sequence if its documents lie closer together than this gap. */
    private static final int RUN = 16;
    private static final int DENSE_GAP = 16;
    private static final String WHOLE_BLOCK_FORMAT = "org.elasticsearch.index.codec.zstd.";

    private final LeafReader leaf;
    private final Projection projection;
    private final StoredFieldsReader random;
    private StoredFieldsReader sequential;
    private final Map<String, StringJoiner> fieldValues = new LinkedHashMap<>();
    private Values sources;
    private Values ids;
    private Values routings;
    private byte[] source;
    private boolean readsSource;
    private boolean readsId;

    StoredReader(LeafReader leaf, StoredFieldsReader reader, Projection projection) {
        this.leaf = leaf;
        this.projection = projection;
        sequential = Lz4Chunks.install(reader) ? reader : decodesWholeBlocks(reader) ? reader.getMergeInstance() : null;
        random = sequential == null ? reader : sequential;
    }

    /** Elasticsearch's zstd does so even for one document, so keeping the block never costs more. */
    private static boolean decodesWholeBlocks(StoredFieldsReader reader) {
        try {
            return PrivateFields.get(reader, "decompressor").getClass().getName().startsWith(WHOLE_BLOCK_FORMAT);
        } catch (ReflectiveOperationException otherReader) {
            return false;
        }
    }

    /** Returns a document's _id as it is stored, or null. */
    static BytesRef storedId(StoredFieldsReader reader, int doc) throws IOException {
        DocumentStoredFieldVisitor visitor = new DocumentStoredFieldVisitor("_id");
        Lucene.visit(reader, doc, visitor);
        return visitor.getDocument().getBinaryValue("_id");
    }

    int memberColumns() {
        return projection.picker == null ? 0 : projection.picker.columnCount();
    }

    /** Returns how many rows were read: fewer than asked where they hold more than `byteLimit`. */
    int read(int[] docs, int rows, int byteLimit, Values[] out, int firstMemberColumn) throws IOException {
        for (int i = 0; i < COLUMNS; i++) {
            out[i].reset(rows, false);
        }
        for (int i = 0; i < memberColumns(); i++) {
            out[firstMemberColumn + i].reset(0, i % 2 == 1);
        }
        int[] batch = projection.deriver == Engine.Deriver.NONE ? null : Arrays.copyOf(docs, rows);
        Engine.Derived<byte[]> derivedSources = batch != null && projection.source
                ? projection.deriver.sources(leaf, readerFor(docs, 0, rows - 1), batch) : null;
        Engine.Derived<String> derivedIds = batch != null && projection.id ? projection.deriver.ids(leaf, batch) : null;
        readsSource = projection.source && derivedSources == null;
        readsId = projection.id && derivedIds == null;
        boolean visits = readsSource || readsId || projection.routing || !projection.storedFields.isEmpty();
        if (!visits && !projection.source && !projection.id) {
            return rows;
        }
        sources = out[0];
        ids = out[1];
        routings = out[2];
        StoredFieldsReader reader = random;
        long picked = 0;
        for (int row = 0; row < rows; row++) {
            if (row % RUN == 0 && row + RUN < rows) {
                reader = readerFor(docs, row, row + RUN);
            }
            if (row % RUN == 0) {
                Cancellation.check();
            }
            source = null;
            if (visits) {
                Lucene.visit(reader, docs[row], this);
            }
            if (derivedSources != null) {
                source = derivedSources.of(docs[row]);
            }
            if (derivedIds != null) {
                addText(ids, derivedIds.of(docs[row]));
            }
            if (projection.source) {
                picked += addSource(row, out, firstMemberColumn);
            }
            if (!projection.storedFields.isEmpty()) {
                addFields(out[3]);
            }
            routings.endRow(row);
            if (picked + sources.byteCount() + out[3].byteCount() > byteLimit) {
                return row + 1;
            }
        }
        return rows;
    }

    private StoredFieldsReader readerFor(int[] docs, int first, int last) {
        return docs[last] - docs[first] < (long) (last - first) * DENSE_GAP ? sequential() : random;
    }

    /** It decompresses a whole block once; the other reader, a part of one for each document. */
    private StoredFieldsReader sequential() {
        if (sequential == null) {
            sequential = random.getMergeInstance();
        }
        return sequential;
    }

    @Override
    public Status needsField(FieldInfo field) {
        boolean wanted = switch (field.name) {
            case "_source" -> readsSource;
            case "_id" -> readsId;
            case "_routing" -> projection.routing;
            default -> projection.storedFields.containsKey(field.name);
        };
        return wanted ? Status.YES : Status.NO;
    }

    @Override
    public void binaryField(FieldInfo field, byte[] value) throws IOException {
        switch (field.name) {
            case "_source" -> source = value;
            case "_id" -> addText(ids, Engine.INSTALLED.decodeId(value));
            default -> stringField(field, projection.storedFields.get(field.name)
                    ? Base64.getEncoder().encodeToString(value) : new String(value, StandardCharsets.UTF_8));
        }
    }

    @Override
    public void stringField(FieldInfo field, String value) {
        if (field.name.equals("_routing")) {
            addText(routings, value);
        } else {
            addValue(field, quoted(value));
        }
    }

    @Override
    public void intField(FieldInfo field, int value) {
        addValue(field, Integer.toString(value));
    }

    @Override
    public void longField(FieldInfo field, long value) {
        addValue(field, Long.toString(value));
    }

    @Override
    public void floatField(FieldInfo field, float value) {
        addValue(field, Float.toString(value));
    }

    @Override
    public void doubleField(FieldInfo field, double value) {
        addValue(field, Double.toString(value));
    }

    /** Returns the size of the members that were picked. */
    private int addSource(int row, Values[] out, int firstMemberColumn) throws IOException {
        if (source == null) {
            throw new IOException("a live document has no stored _source");
        }
        byte[] json = source[0] == '{' ? source : Engine.INSTALLED.asJson(source);
        source = null;
        int picked = projection.picker == null ? -1 : projection.picker.pick(json, row, out, firstMemberColumn);
        if (picked < 0) {
            sources.addBytes(json, 0, json.length);
        }
        sources.endRow(row);
        return Math.max(0, picked);
    }

    private void addValue(FieldInfo field, String json) {
        fieldValues.computeIfAbsent(field.name, name -> new StringJoiner(",", "[", "]")).add(json);
    }

    private void addFields(Values out) {
        StringJoiner object = new StringJoiner(",", "{", "}");
        fieldValues.forEach((name, values) -> object.add(quoted(name) + ":" + values));
        fieldValues.clear();
        addText(out, object.toString());
    }

    /** Not with Jackson, whose package differs between the node's versions. */
    private static String quoted(String text) {
        StringBuilder json = new StringBuilder(text.length() + 2).append('"');
        for (int i = 0; i < text.length(); i++) {
            char letter = text.charAt(i);
            if (letter < ' ' || letter == '"' || letter == '\\') {
                json.append('\\').append('u').append(HexFormat.of().toHexDigits(letter));
            } else {
                json.append(letter);
            }
        }
        return json.append('"').toString();
    }

    private static void addText(Values out, String text) {
        byte[] encoded = text.getBytes(StandardCharsets.UTF_8);
        out.addBytes(encoded, 0, encoded.length);
    }
}
