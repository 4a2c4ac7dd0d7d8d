package shardflight;

import java.io.IOException;
import java.util.Arrays;
import org.apache.lucene.index.DocValues;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.SortedDocValues;
import org.apache.lucene.index.SortedSetDocValues;
import org.apache.lucene.index.TermsEnum;
import org.apache.lucene.util.ArrayUtil;

/** Keyword and address doc values, as text. */
final class TermReader implements ColumnReader {
    /** One lookup costs about as much as reading this many terms in order. */
    private static final int TERMS_PER_LOOKUP = 16;
    private static final int NO_LIMIT = Integer.MAX_VALUE - Dictionary.SLACK;
    // One for all columns, so that it stays in the processor's cache.
    private static final ThreadLocal<long[]> WIDE_ORDINALS = ThreadLocal.withInitial(() -> new long[0]);

    private final LeafReader leaf;
    private final String field;
    private final boolean addresses;
    private final String cacheKey;
    private final SortedSetDocValues terms;
    private final SingleValues single;
    private long rowsRead;
    private boolean triedLoading;

    TermReader(LeafReader leaf, String segmentId, String field, boolean addresses) throws IOException {
        this.leaf = leaf;
        this.field = field;
        this.addresses = addresses;
        cacheKey = segmentId + "/" + addresses + "/" + field;
        terms = DocValues.getSortedSet(leaf, field);
        single = DocValues.unwrapSingleton(terms) == null ? null : new SingleValues(
                leaf, field, () -> new Cursor(DocValues.unwrapSingleton(DocValues.getSortedSet(leaf, field))));
    }

    private record Cursor(SortedDocValues values) implements SingleValues.Cursor {
        @Override
        public boolean moveTo(int doc) throws IOException {
            return values.advanceExact(doc);
        }

        @Override
        public long value() throws IOException {
            return values.ordValue();
        }
    }

    @Override
    public int read(int[] docs, int rows, int byteLimit, Values out) throws IOException {
        out.reset(rows, false);
        int read = single == null
                ? readOrdinals(DocValues.getSortedSet(leaf, field), docs, rows, byteLimit, out)
                : readOrdinals(docs, rows, out);
        if (read < rows || out.count == 0) {
            return read;
        }
        return expand(rows, rows == 1 ? NO_LIMIT : byteLimit, out) ? rows : rows / 2;
    }

    int termCount() {
        return Math.toIntExact(terms.getValueCount());
    }

    /** Fills `out` with ordinals as its numbers, where no document has several or none has any. */
    void readSingleOrdinals(int[] docs, int rows, Values out) throws IOException {
        out.reset(rows, true);
        if (single != null) {
            single.read(docs, rows, out.numbers, out);
        }
        for (int row = 0; single == null && row < rows; row++) {
            out.endRow(row);
        }
    }

    /** Fills `out` with the terms of `count` ordinals. */
    void readTerms(int[] ordinals, int from, int count, Values out) throws IOException {
        out.reset(count, false);
        out.byteEnds = ArrayUtil.grow(out.byteEnds, count + 1);
        System.arraycopy(ordinals, from, out.byteEnds, 1, count);
        out.count = count;
        expand(count, NO_LIMIT, out);
    }

    /** Replaces the ordinals in `out.byteEnds` by their terms. False if those take more than `limit`. */
    private boolean expand(int rows, int limit, Values out) throws IOException {
        rowsRead += rows;
        Dictionary dictionary = Dictionary.cached(cacheKey);
        if (dictionary == null && !triedLoading && rowsRead * TERMS_PER_LOOKUP >= terms.getValueCount()) {
            triedLoading = true;
            if (Dictionary.fits(terms)) {
                dictionary = Dictionary.load(cacheKey, terms, addresses);
            }
        }
        if (dictionary == null) {
            dictionary = lookUp(terms.termsEnum(), limit, out);
        }
        return dictionary != null && dictionary.expand(limit, out);
    }

    /** The ordinals wait in byteEnds, from position 1, until `expand` replaces them. */
    private int readOrdinals(int[] docs, int rows, Values out) throws IOException {
        long[] numbers = Bytes.growNoCopy(WIDE_ORDINALS.get(), rows);
        WIDE_ORDINALS.set(numbers);
        single.read(docs, rows, numbers, out);
        int[] ordinals = out.byteEnds = ArrayUtil.grow(out.byteEnds, out.count + 1);
        for (int i = 0, count = out.count; i < count; i++) {
            ordinals[i + 1] = (int) numbers[i];
        }
        return rows;
    }

    private static int readOrdinals(SortedSetDocValues values, int[] docs, int rows, int byteLimit, Values out)
            throws IOException {
        for (int row = 0; row < rows; row++) {
            if (values.advanceExact(docs[row])) {
                Lucene.addOrdinals(values, out);
            }
            out.endRow(row);
            if (row > 0 && out.count > byteLimit / Integer.BYTES) {
                return row;
            }
        }
        return rows;
    }

    /** A dictionary of this batch's terms alone, read in order, with the ordinals renumbered to match. */
    private Dictionary lookUp(TermsEnum terms, int byteLimit, Values out) throws IOException {
        long[] order = new long[out.count];
        for (int i = 0; i < out.count; i++) {
            order[i] = (long) out.byteEnds[i + 1] << 32 | i;
        }
        Arrays.sort(order);
        Dictionary dictionary = new Dictionary(out.count, addresses);
        int previous = -1;
        int number = -1;
        for (long entry : order) {
            int ordinal = (int) (entry >>> 32);
            if (ordinal != previous) {
                terms.seekExact(ordinal);
                dictionary.add(terms.term());
                if (dictionary.byteCount() > byteLimit) {
                    return null;
                }
                previous = ordinal;
                number++;
            }
            out.byteEnds[(int) entry + 1] = number;
        }
        return dictionary;
    }
}
