package shardflight;

import static shardflight.PrivateFields.get;

import java.io.IOException;
import java.util.Map;
import org.apache.lucene.index.FieldInfo;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.store.IndexInput;

/**
 * Where a single-valued field's numbers or ordinals lie in Lucene90's doc values file. Lucene keeps that to
 * itself, so it is taken from its private fields; wherever they are not as expected, there is no layout.
 */
record PackedLayout(
        IndexInput data,
        long presenceOffset,
        long presenceLength,
        int presenceJumps,
        byte presenceRankPower,
        long count,
        int bits,
        long base,
        long step,
        long[] table,
        long valuesOffset,
        int blockShift,
        long blockTableOffset) {
    static final long EVERY_DOCUMENT = -1;
    private static final long NO_DOCUMENT = -2;
    private static final String PRODUCER = "org.apache.lucene.codecs.lucene90.Lucene90DocValuesProducer";
    /** Versions 1 and 2, of Lucene 10.5, changed only the skip index. */
    private static final int LAST_KNOWN_VERSION = 2;

    /** The documents that have a value, and the place of each among them. */
    interface Presence {
        boolean advanceExact(int doc) throws IOException;

        int index();
    }

    /** Null for any other format, and for a field with several values in some document. */
    static PackedLayout of(LeafReader leaf, String name) {
        FieldInfo field = leaf.getFieldInfos().fieldInfo(name);
        try {
            Object producer = field == null ? null : producerOf(ShardCommit.segmentOf(leaf).getDocValuesReader(), field);
            Object entry = producer == null || (int) get(producer, "version") > LAST_KNOWN_VERSION
                    ? null : singleValuedEntry(producer, field);
            return entry == null || (long) get(entry, "docsWithFieldOffset") == NO_DOCUMENT ? null : from(producer, entry);
        } catch (ReflectiveOperationException | RuntimeException unexpected) {
            return null;
        }
    }

    private static Object producerOf(Object reader, FieldInfo field) throws ReflectiveOperationException {
        if (reader == null || reader.getClass().getName().equals(PRODUCER)) {
            return reader;
        }
        Object inner = switch (reader.getClass().getSimpleName()) {
            case "SegmentDocValuesProducer" -> byField(get(reader, "dvProducersByField"), field);
            case "FieldsReader" -> byField(get(reader, "fields"), field);
            case "Composite912DocValuesReader" -> get(reader, "delegate");
            default -> null;
        };
        return producerOf(inner, field);
    }

    private static Object singleValuedEntry(Object producer, FieldInfo field) throws ReflectiveOperationException {
        switch (field.getDocValuesType()) {
            case NUMERIC:
                return byField(get(producer, "numerics"), field);
            case SORTED_NUMERIC:
                Object numbers = byField(get(producer, "sortedNumerics"), field);
                return (int) get(numbers, "numDocsWithField") == (long) get(numbers, "numValues") ? numbers : null;
            case SORTED_SET:
                Object terms = get(byField(get(producer, "sortedSets"), field), "singleValueEntry");
                return terms == null ? null : get(terms, "ordsEntry");
            default:
                return null;
        }
    }

    private static PackedLayout from(Object producer, Object entry) throws ReflectiveOperationException {
        return new PackedLayout(
                ((IndexInput) get(producer, "data")).clone(),
                (long) get(entry, "docsWithFieldOffset"),
                (long) get(entry, "docsWithFieldLength"),
                (short) get(entry, "jumpTableEntryCount"),
                (byte) get(entry, "denseRankPower"),
                (long) get(entry, "numValues"),
                (byte) get(entry, "bitsPerValue"),
                (long) get(entry, "minValue"),
                (long) get(entry, "gcd"),
                (long[]) get(entry, "table"),
                (long) get(entry, "valuesOffset"),
                (int) get(entry, "blockShift"),
                (long) get(entry, "valueJumpTableOffset"));
    }

    /** Lucene 9 keys its maps by a field's name, and Lucene 10 by its number. */
    private static Object byField(Object map, FieldInfo field) throws ReflectiveOperationException {
        return map instanceof Map<?, ?> byName
                ? byName.get(field.name) : map.getClass().getMethod("get", int.class).invoke(map, field.number);
    }
}
