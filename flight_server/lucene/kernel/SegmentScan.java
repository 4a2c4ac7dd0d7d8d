package shardflight;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.SegmentReader;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.search.Scorer;
import org.apache.lucene.util.ArrayUtil;
import org.apache.lucene.util.FixedBitSet;

/**
 * The selected rows of one segment, batch by batch. A batch's columns are the four of {@link StoredReader}, the
 * scores, those of {@link Projection#columns}, then the picked members.
 */
public final class SegmentScan {
    private static final int SCORES = StoredReader.COLUMNS;

    private final LeafReader leaf;
    private final int docBase;
    private FixedBitSet live;
    private final Scorer scorer;
    private final Matches matches;
    private final boolean scored;
    private StoredReader stored;
    private final List<ColumnReader> columns = new ArrayList<>();
    private int[] docs = new int[0];
    private float[] scores = new float[0];
    private int waiting;
    private int nextDoc;
    private int batchRows;
    private boolean ended;

    /** A null scorer selects every row. */
    SegmentScan(LeafReader leaf, int docBase, FixedBitSet live, Scorer scorer, boolean scored) {
        this.leaf = leaf;
        this.docBase = docBase;
        this.live = live;
        this.scorer = scorer;
        this.scored = scored;
        matches = scorer == null ? null : new Matches(scorer);
    }

    /** Opens the columns; called once, before the first read. */
    public void project(Projection projection) throws IOException {
        SegmentReader segment = ShardCommit.segmentOf(leaf);
        String segmentId = ShardCommit.segmentId(leaf);
        stored = new StoredReader(leaf, segment.getFieldsReader().clone(), projection);
        for (Projection.Opener column : projection.columns) {
            columns.add(column.open(leaf, segmentId));
        }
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

    /** Reads a batch, and returns its number of rows. */
    int read(int maxRows, int byteLimit, Values[] out) throws IOException {
        Cancellation.check();
        collect(maxRows);
        int rows = Math.min(maxRows, waiting);
        while (rows > 0) {
            int asked = stored.read(docs, rows, byteLimit, out, SCORES + 1 + columns.size());
            rows = readColumns(asked, byteLimit, out);
            if (rows == asked) {
                break;
            }
        }
        batchRows = rows;
        ended = rows == waiting && rows < maxRows;
        out[SCORES].reset(0, true);
        for (int row = 0; scored && row < rows; row++) {
            out[SCORES].addNumber(Float.floatToRawIntBits(scores[row]));
        }
        return rows;
    }

    /** In place of `read`, only selects the next rows. Returns their number, which is 0 at the end. */
    int nextDocuments(int maxRows) throws IOException {
        Cancellation.check();
        collect(maxRows);
        return batchRows = waiting;
    }

    int[] documents() {
        return docs;
    }

    boolean hasEnded() {
        return ended;
    }

    /** The batch's document numbers in the whole shard. */
    void copyDocs(int[] target, int at) {
        for (int row = 0; row < batchRows; row++) {
            target[at + row] = docBase + docs[row];
        }
    }

    int columnCount() {
        return SCORES + 1 + columns.size() + stored.memberColumns();
    }

    /** True of the second column of each picked member. */
    boolean holdsRowNumbers(int column) {
        int amongMembers = column - (SCORES + 1 + columns.size());
        return amongMembers >= 0 && amongMembers % 2 == 1;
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
            nextDoc = matches.next(live);
            if (nextDoc != DocIdSetIterator.NO_MORE_DOCS) {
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
}
