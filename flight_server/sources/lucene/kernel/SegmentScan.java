package shardflight;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.SegmentReader;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.search.Scorer;
import org.apache.lucene.util.ArrayUtil;
import org.apache.lucene.util.FixedBitSet;
import org.apache.lucene.util.StringHelper;
import org.opensearch.common.lucene.Lucene;

/**
 * The selected rows of one segment, batch by batch. A batch's columns are the four of {@link StoredReader}, the
 * scores, those that were added, then the picked members. One thread must call {@link #next} and the
 * {@link #copyTo} that follows.
 */
public final class SegmentScan {
    private static final int SCORES = StoredReader.COLUMNS;
    private static final long SCRATCH_KEPT_BYTES = 48 << 20;
    // Scratch space belongs to the few worker threads, so that a waiting stream holds none.
    private static final ThreadLocal<Values[]> SCRATCH = ThreadLocal.withInitial(() -> new Values[0]);

    private final LeafReader leaf;
    private final String segmentId;
    private FixedBitSet live;
    private final Scorer scorer;
    private final DocIdSetIterator matches;
    private final boolean scored;
    private final StoredReader stored;
    private final List<ColumnReader> columns = new ArrayList<>();
    private int[] docs = new int[0];
    private float[] scores = new float[0];
    private int waiting;
    private int nextDoc;
    private int batchRows;

    /** A null scorer selects every row. */
    SegmentScan(LeafReader leaf, FixedBitSet live, Scorer scorer, boolean scored) {
        SegmentReader segment = Lucene.segmentReader(leaf);
        this.leaf = leaf;
        this.live = live;
        this.scorer = scorer;
        this.scored = scored;
        segmentId = StringHelper.idToString(segment.getSegmentInfo().info.getId());
        matches = scorer == null ? null : scorer.iterator();
        stored = new StoredReader(segment.getFieldsReader().clone());
    }

    public void addNumbers(String field) throws IOException {
        columns.add(new NumberReader(leaf, field));
    }

    public void addTerms(String field, boolean addresses) throws IOException {
        columns.add(new TermReader(leaf, segmentId, field, addresses));
    }

    public void addVectors(String field) {
        columns.add(new VectorReader(leaf, field));
    }

    public void wantStored(boolean source, boolean id, boolean routing) {
        stored.wantsSource = source;
        stored.wantsId = id;
        stored.wantsRouting = routing;
    }

    public void wantStoredField(String field, boolean binary) {
        stored.wantedFields.put(field, binary);
    }

    public void pickMembers(String[] names) {
        stored.picker = new MemberPicker(names);
    }

    public void deriveSource(IndexModel model) {
        stored.deriver = doc -> model.deriveSource(leaf, doc);
    }

    /** Leaves out each block of document numbers that is not `wanted`. */
    public void onlyBlocks(boolean[] wanted, int blockSize) {
        live = live.clone();
        for (int block = 0; block < wanted.length; block++) {
            if (!wanted[block]) {
                live.clear(block * blockSize, (int) Math.min(live.length(), (block + 1L) * blockSize));
            }
        }
    }

    /** Reads a batch. Returns its row count (zero at the end), then three buffer sizes for each column. */
    public int[] next(int maxRows, int byteLimit) throws IOException {
        Values[] out = scratch(columnCount());
        collect(maxRows);
        int rows = Math.min(maxRows, waiting);
        while (rows > 0) {
            int asked = stored.read(docs, rows, byteLimit, out, SCORES + 1 + columns.size());
            rows = readColumns(asked, byteLimit, out);
            if (rows == asked) {
                break;
            }
        }
        int[] sizes = new int[1 + 3 * columnCount()];
        sizes[0] = batchRows = rows;
        if (rows > 0) {
            out[SCORES].reset(0, true);
            for (int row = 0; scored && row < rows; row++) {
                out[SCORES].addNumber(Float.floatToRawIntBits(scores[row]));
            }
            for (int i = 0; i < columnCount(); i++) {
                out[i].sizes(rows, sizes, 1 + 3 * i);
            }
        }
        return sizes;
    }

    /** Each buffer of each column, and then the rows' document numbers. */
    public void copyTo(ByteBuffer target) {
        target.order(ByteOrder.LITTLE_ENDIAN);
        Values[] out = SCRATCH.get();
        long capacity = 0;
        for (int i = 0; i < out.length; i++) {
            if (i < columnCount()) {
                out[i].copyTo(batchRows, target);
            }
            capacity += out[i].capacity();
        }
        target.asIntBuffer().put(docs, 0, batchRows);
        if (capacity > SCRATCH_KEPT_BYTES) {
            SCRATCH.remove();
        }
    }

    private int columnCount() {
        return SCORES + 1 + columns.size() + (stored.picker == null ? 0 : stored.picker.columnCount());
    }

    private int readColumns(int rows, int byteLimit, Values[] out) throws IOException {
        long total = 0;
        for (int i = 0; i < columns.size(); i++) {
            int read = columns.get(i).read(docs, rows, byteLimit, out[SCORES + 1 + i]);
            if (read < rows) {
                return read;
            }
            total += out[SCORES + 1 + i].byteCount();
            if (rows > 1 && total > 4L * byteLimit) {
                return rows / 2;
            }
        }
        return rows;
    }

    private void collect(int maxRows) throws IOException {
        waiting -= batchRows;
        System.arraycopy(docs, batchRows, docs, 0, waiting);
        if (scored) {
            System.arraycopy(scores, batchRows, scores, 0, waiting);
        }
        int wanted = Math.min(maxRows, live.length());
        docs = ArrayUtil.grow(docs, wanted);
        if (matches == null) {
            collectLive(wanted);
            return;
        }
        scores = ArrayUtil.grow(scores, scored ? wanted : 0);
        while (waiting < wanted && nextDoc != DocIdSetIterator.NO_MORE_DOCS) {
            nextDoc = matches.nextDoc();
            if (nextDoc != DocIdSetIterator.NO_MORE_DOCS && live.getBits()[nextDoc >> 6] == 0) {
                nextDoc = matches.advance(live.nextSetBit(nextDoc));
            }
            if (nextDoc != DocIdSetIterator.NO_MORE_DOCS && live.get(nextDoc)) {
                if (scored) {
                    scores[waiting] = scorer.score();
                }
                docs[waiting++] = nextDoc;
            }
        }
    }

    private void collectLive(int wanted) {
        long[] words = live.getBits();
        int[] found = docs;
        int count = waiting;
        int doc = nextDoc;
        for (int end = live.length(); doc < end && count < wanted; ) {
            long word = words[doc >> 6] & (-1L << doc);
            int first = doc & ~63;
            for (; word != 0 && count < wanted; word &= word - 1) {
                found[count++] = first + Long.numberOfTrailingZeros(word);
            }
            doc = word == 0 ? (int) Math.min(end, first + 64L) : first + Long.numberOfTrailingZeros(word);
        }
        waiting = count;
        nextDoc = doc;
    }

    private static Values[] scratch(int size) {
        Values[] held = SCRATCH.get();
        if (held.length < size) {
            Values[] grown = Arrays.copyOf(held, size);
            Arrays.setAll(grown, i -> i < held.length ? held[i] : new Values());
            SCRATCH.set(grown);
        }
        return SCRATCH.get();
    }
}
