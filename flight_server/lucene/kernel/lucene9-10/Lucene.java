package shardflight;

import java.io.IOException;
import java.lang.reflect.Method;
import org.apache.lucene.codecs.StoredFieldsReader;
import org.apache.lucene.codecs.lucene90.IndexedDISI;
import org.apache.lucene.document.NumericDocValuesField;
import org.apache.lucene.index.FieldInfo;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.SegmentInfos;
import org.apache.lucene.index.SortedSetDocValues;
import org.apache.lucene.index.StoredFieldVisitor;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.search.FieldExistsQuery;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.ScoreMode;
import org.apache.lucene.search.Scorer;
import org.apache.lucene.store.Directory;
import org.apache.lucene.util.ArrayUtil;
import org.apache.lucene.util.IOUtils;

/** The calls that are spelled one way from Lucene 9 on, and another in Lucene 8. */
final class Lucene {
    /** The default codec's decompressor of stored fields, and the version of their format. */
    static final String LZ4_DECOMPRESSOR =
            "org.apache.lucene.codecs.lucene90.LZ4WithPresetDictCompressionMode$LZ4WithPresetDictDecompressor";
    static final int STORED_FIELDS_VERSION = 1;
    /** Older ones are in formats that no supported Lucene has. */
    private static final int OLDEST_MAJOR = 7;

    /** A visitor that is given text as a String. */
    abstract static class Visitor extends StoredFieldVisitor {}

    private record SparseValues(IndexedDISI documents) implements PackedLayout.Presence {
        @Override
        public boolean advanceExact(int doc) throws IOException {
            return documents.advanceExact(doc);
        }

        @Override
        public int index() {
            return documents.index();
        }
    }

    private Lucene() {}

    /** By reflection, since the method that takes the oldest major is public only from Lucene 9.12.1. */
    static SegmentInfos readCommit(Directory directory, String file) throws IOException {
        try {
            Method read = SegmentInfos.class.getDeclaredMethod("readCommit", Directory.class, String.class, int.class);
            read.setAccessible(true);
            return (SegmentInfos) read.invoke(null, directory, file, OLDEST_MAJOR);
        } catch (ReflectiveOperationException failure) {
            throw IOUtils.rethrowAlways(failure.getCause() == null ? failure : failure.getCause());
        }
    }

    static void visit(StoredFieldsReader reader, int doc, StoredFieldVisitor visitor) throws IOException {
        reader.document(doc, visitor);
    }

    static PackedLayout.Presence presence(PackedLayout layout) throws IOException {
        return new SparseValues(new IndexedDISI(layout.data(), layout.presenceOffset(), layout.presenceLength(),
                layout.presenceJumps(), layout.presenceRankPower(), layout.count()));
    }

    /** Whether the current document has more than one term. Its ordinals cannot be read afterwards. */
    static boolean hasSeveral(SortedSetDocValues values) {
        return values.docValueCount() > 1;
    }

    /** Adds the current document's ordinals to `out.byteEnds`. */
    static void addOrdinals(SortedSetDocValues values, Values out) throws IOException {
        out.byteEnds = ArrayUtil.grow(out.byteEnds, out.count + values.docValueCount() + 1);
        for (int left = values.docValueCount(); left > 0; left--) {
            out.byteEnds[++out.count] = Math.toIntExact(values.nextOrd());
        }
    }

    static Query docValuesIn(String field, long[] numbers) {
        return NumericDocValuesField.newSlowSetQuery(field, numbers);
    }

    static boolean hasVectors(FieldInfo field) {
        return field.hasVectorValues();
    }

    /** Zero unless the field has vectors of floats. */
    static int floatDimension(FieldInfo field) {
        return field.getVectorEncoding().byteSize == Float.BYTES ? field.getVectorDimension() : 0;
    }

    static VectorReader.Cursor vectors(LeafReader leaf, String field) throws IOException {
        return VectorCursors.open(leaf.getFloatVectorValues(field));
    }

    /** The documents that have a norm, a vector or a doc value in the field, or null. */
    static DocIdSetIterator documentsWith(LeafReader leaf, FieldInfo field) throws IOException {
        Scorer scorer = new FieldExistsQuery(field.name)
                .createWeight(new IndexSearcher(leaf), ScoreMode.COMPLETE_NO_SCORES, 1f).scorer(leaf.getContext());
        return scorer == null ? null : scorer.iterator();
    }
}
