package shardflight;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import org.apache.lucene.codecs.StoredFieldsReader;
import org.apache.lucene.index.FieldInfo;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.SegmentInfos;
import org.apache.lucene.index.SortedSetDocValues;
import org.apache.lucene.index.StoredFieldVisitor;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.search.DocValuesFieldExistsQuery;
import org.apache.lucene.search.Query;
import org.apache.lucene.store.Directory;
import org.apache.lucene.util.ArrayUtil;

/** The calls that are spelled one way in Lucene 8, and another from Lucene 9 on. */
final class Lucene {
    /** The default codec's decompressor of stored fields, and the version of their format. */
    static final String LZ4_DECOMPRESSOR =
            "org.apache.lucene.codecs.lucene87.LZ4WithPresetDictCompressionMode$LZ4WithPresetDictDecompressor";
    static final int STORED_FIELDS_VERSION = 4;

    /** A visitor that is given text as a String. */
    abstract static class Visitor extends StoredFieldVisitor {
        public abstract void stringField(FieldInfo field, String value);

        @Override
        public final void stringField(FieldInfo field, byte[] value) {
            stringField(field, new String(value, StandardCharsets.UTF_8));
        }
    }

    private Lucene() {}

    static SegmentInfos readCommit(Directory directory, String file) throws IOException {
        return SegmentInfos.readCommit(directory, file);
    }

    static void visit(StoredFieldsReader reader, int doc, StoredFieldVisitor visitor) throws IOException {
        reader.visitDocument(doc, visitor);
    }

    static PackedLayout.Presence presence(PackedLayout layout) {
        throw new IllegalStateException("no segment of Lucene 8 has a packed layout");
    }

    /** Whether the current document has more than one term. Its ordinals cannot be read afterwards. */
    static boolean hasSeveral(SortedSetDocValues values) throws IOException {
        values.nextOrd();
        return values.nextOrd() != SortedSetDocValues.NO_MORE_ORDS;
    }

    /** Adds the current document's ordinals to `out.byteEnds`. */
    static void addOrdinals(SortedSetDocValues values, Values out) throws IOException {
        for (long ordinal = values.nextOrd(); ordinal != SortedSetDocValues.NO_MORE_ORDS; ordinal = values.nextOrd()) {
            out.byteEnds = ArrayUtil.grow(out.byteEnds, out.count + 2);
            out.byteEnds[++out.count] = Math.toIntExact(ordinal);
        }
    }

    static Query docValuesIn(String field, long[] numbers) {
        throw new IllegalStateException("every engine with Lucene 8 gives " + field + " points");
    }

    static boolean hasVectors(FieldInfo field) {
        return false;
    }

    static int floatDimension(FieldInfo field) {
        return 0;
    }

    static VectorReader.Cursor vectors(LeafReader leaf, String field) {
        return doc -> null;
    }

    /** The documents that have a norm or a doc value in the field, or null. */
    static DocIdSetIterator documentsWith(LeafReader leaf, FieldInfo field) throws IOException {
        return field.hasNorms()
                ? leaf.getNormValues(field.name) : DocValuesFieldExistsQuery.getDocValuesDocIdSetIterator(field.name, leaf);
    }
}
