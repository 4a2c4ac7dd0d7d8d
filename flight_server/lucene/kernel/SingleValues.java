package shardflight;

import static shardflight.Bytes.VH_LE_LONG;

import java.io.IOException;
import java.util.Arrays;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.store.IndexInput;
import org.apache.lucene.util.ArrayUtil;

/**
 * The numbers or ordinals of a field that has at most one in each document. Lucene makes several virtual calls for
 * each; where the rows lie close together, they are unpacked here, straight from the file.
 */
final class SingleValues {
    /** Lucene's own iterator. */
    interface Cursor {
        boolean moveTo(int doc) throws IOException;

        long value() throws IOException;
    }

    interface Cursors {
        Cursor open() throws IOException;
    }

    private static final int RUN_SHIFT = 14;
    private static final int FEWEST_ROWS = 64;
    private static final int WIDEST_GAP = 64;
    private static final int CHECKED_ROWS = 8;
    private static final int STRIDE = 512;
    private static final ThreadLocal<byte[]> PACKED = ThreadLocal.withInitial(() -> new byte[(8 << RUN_SHIFT) + 16]);

    private final LeafReader leaf;
    private final String field;
    private final Cursors cursors;
    private PackedLayout layout;
    private boolean lookedForLayout;

    SingleValues(LeafReader leaf, String field, Cursors cursors) {
        this.leaf = leaf;
        this.field = field;
        this.cursors = cursors;
    }

    /** Fills `numbers`, which has room for one a row, and the row ends and the count of `out`. */
    void read(int[] docs, int rows, long[] numbers, Values out) throws IOException {
        boolean close = rows >= FEWEST_ROWS && (docs[rows - 1] - docs[0]) / rows < WIDEST_GAP;
        boolean first = close && !lookedForLayout;
        if (first) {
            lookedForLayout = true;
            layout = PackedLayout.of(leaf, field);
        }
        if (close && layout != null) {
            unpack(docs, rows, numbers, out);
            if (!first || agreesWithLucene(docs, rows, numbers, out)) {
                return;
            }
            throw new IOException("the doc values of " + field + " are not laid out as their format says");
        }
        Cursor cursor = cursors.open();
        int count = 0;
        for (int row = 0; row < rows; row++) {
            if (cursor.moveTo(docs[row])) {
                numbers[count++] = cursor.value();
            }
            out.rowEnds[row + 1] = count;
        }
        out.count = count;
        out.oneEach = count == rows;
    }

    private void unpack(int[] docs, int rows, long[] numbers, Values out) throws IOException {
        boolean everyDocument = layout.presenceOffset() == PackedLayout.EVERY_DOCUMENT;
        int count = everyDocument ? rows : findPlaces(docs, rows, out);
        int[] places = everyDocument ? docs : out.places;
        int shift = layout.blockShift() < 0 ? RUN_SHIFT : Math.min(RUN_SHIFT, layout.blockShift());
        for (int from = 0; from < count; ) {
            int found = Arrays.binarySearch(places, from, count, places[from] | ((1 << shift) - 1));
            int to = found < 0 ? -found - 1 : found + 1;
            unpackRun(places, from, to, numbers);
            from = to;
        }
        out.count = count;
        out.oneEach = count == rows;
    }

    /** Each value's place among those that the field has. */
    private int findPlaces(int[] docs, int rows, Values out) throws IOException {
        PackedLayout.Presence present = Lucene.presence(layout);
        PackedLayout.Presence scout = Lucene.presence(layout);
        int[] places = out.places = ArrayUtil.grow(out.places, rows);
        int[] rowEnds = out.rowEnds;
        int count = 0;
        for (int from = 0; from < rows; from += STRIDE) {
            int to = Math.min(rows, from + STRIDE);
            // Most often only the tombstones of deletes lack a value. Between them, places rise as documents do.
            int lacking = scout.advanceExact(docs[from]) ? docs[from] - scout.index() : -1;
            if (lacking >= 0 && to - from > 1 && scout.advanceExact(docs[to - 1]) && docs[to - 1] - scout.index() == lacking) {
                for (int row = from; row < to; row++) {
                    places[count++] = docs[row] - lacking;
                    rowEnds[row + 1] = count;
                }
                continue;
            }
            for (int row = from; row < to; row++) {
                if (present.advanceExact(docs[row])) {
                    places[count++] = present.index();
                }
                rowEnds[row + 1] = count;
            }
        }
        return count;
    }

    /** The places lie in one block. A block has its own width and base, unless the whole field is one. */
    private void unpackRun(int[] places, int from, int to, long[] numbers) throws IOException {
        IndexInput data = layout.data();
        int bits = layout.bits();
        long base = layout.base();
        long start = layout.valuesOffset();
        int first = places[from];
        long firstInBlock = first;
        if (bits != 0 && layout.blockShift() >= 0) {
            data.seek(layout.blockTableOffset() + (long) Long.BYTES * (first >> layout.blockShift()));
            data.seek(data.readLong());
            bits = data.readByte();
            base = data.readLong();
            start = data.getFilePointer() + Integer.BYTES;
            firstInBlock = first & ((1 << layout.blockShift()) - 1);
        }
        if (bits == 0) {
            Arrays.fill(numbers, from, to, base);
            return;
        }
        byte[] packed = PACKED.get();
        int skipped = (int) (firstInBlock * bits & 7);
        data.seek(start + (firstInBlock * bits >> 3));
        data.readBytes(packed, 0, (skipped + (places[to - 1] - first + 1) * bits + 7) >> 3);
        long mask = -1L >>> (64 - bits);
        long[] table = layout.table();
        long step = table == null ? layout.step() : 1;
        long added = table == null ? base : 0;
        for (int i = from; i < to; i++) {
            int bit = skipped + (places[i] - first) * bits;
            numbers[i] = ((long) VH_LE_LONG.get(packed, bit >> 3) >>> (bit & 7) & mask) * step + added;
        }
        for (int i = from; table != null && i < to; i++) {
            numbers[i] = table[(int) numbers[i]];
        }
    }

    private boolean agreesWithLucene(int[] docs, int rows, long[] numbers, Values out) throws IOException {
        Cursor cursor = cursors.open();
        for (int i = 1; i <= CHECKED_ROWS; i++) {
            int row = (int) ((long) rows * i / CHECKED_ROWS) - 1;
            int at = out.oneEach ? row : out.rowEnds[row];
            boolean present = out.oneEach || out.rowEnds[row + 1] > at;
            if (cursor.moveTo(docs[row]) != present || (present && cursor.value() != numbers[at])) {
                return false;
            }
        }
        return true;
    }
}
