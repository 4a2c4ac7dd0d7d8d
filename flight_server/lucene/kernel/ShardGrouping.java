package shardflight;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.util.ArrayUtil;

/**
 * Partial aggregates of a query's rows, made from doc values alone. Keys and calls are added first, and are the columns
 * of its batches. A group may come in several batches, and between them it holds nothing large.
 */
public final class ShardGrouping {
    private static final int FIRST_BLOCK_ROWS = 256;
    /** Their columns stay in the processor's cache. */
    private static final int MOST_BLOCK_ROWS = 4096;
    private static final long BLOCK_BYTES = 1 << 20;

    private record Call(String function, Accumulator operand) {}

    private final ShardQuery query;
    private final long roomBytes;
    private final List<GroupKey> keys = new ArrayList<>();
    /** For each key after the first, the pairs of a group by the keys before it and one of its own ids. */
    private final List<LongIds> pairs = new ArrayList<>();
    private final Map<String, Accumulator> operands = new HashMap<>();
    private final List<Call> calls = new ArrayList<>();
    private final int[] groups = new int[MOST_BLOCK_ROWS];
    private final int[] ids = new int[MOST_BLOCK_ROWS];
    private int[] rowCounts = new int[0];
    private int blockRows = FIRST_BLOCK_ROWS;
    private int[] segments = new int[0];
    private int nextSegment;
    private SegmentScan scan;
    private Values[] batch = new Values[0];
    private int batchRows;

    public ShardGrouping(ShardQuery query, long roomBytes) {
        this.query = query;
        this.roomBytes = roomBytes;
    }

    public void byTerms(String field, boolean addresses) {
        addKey(new TermKey(field, addresses));
    }

    public void byNumbers(String field, long step) {
        addKey(new NumberKey(field, step));
    }

    public void countRows() {
        calls.add(new Call("count", null));
    }

    public void call(String function, String field, String encoding, double scalingFactor) {
        Accumulator operand = operands.computeIfAbsent(
                field, name -> new Accumulator(name, Accumulator.Encoding.valueOf(encoding), scalingFactor));
        operand.want(function);
        calls.add(new Call(function, operand));
    }

    /** Takes on those of the segments whose doc values it can read, and tells which they are. */
    public boolean[] choose(int[] offered) throws IOException {
        boolean[] taken = new boolean[offered.length];
        int count = 0;
        segments = new int[offered.length];
        for (int i = 0; i < offered.length; i++) {
            if (taken[i] = canRead(query.commit.leaf(offered[i]))) {
                segments[count++] = offered[i];
            }
        }
        segments = Arrays.copyOf(segments, count);
        return taken;
    }

    /**
     * Makes a batch for {@link #moveTo} of about `mostRows` rows, or fewer if their groups fill the room. Returns how many
     * it has read, 1 if those were the last, the number of groups, and three buffer sizes for each column.
     */
    public int[] advance(int mostRows) throws IOException {
        int read = 0;
        boolean more = true;
        while (read < mostRows && heldBytes() < roomBytes && (more = scan != null || openNext())) {
            int rows = scan.nextDocuments(blockRows);
            if (rows == 0) {
                scan = null;
            } else {
                add(scan.documents(), rows);
                read += rows;
            }
        }
        makeBatch();
        int[] sizes = new int[3 + 3 * batch.length];
        sizes[0] = read;
        sizes[1] = more ? 0 : 1;
        sizes[2] = batchRows;
        for (int i = 0; i < batch.length; i++) {
            batch[i].sizes(batchRows, sizes, 3 + 3 * i);
        }
        return sizes;
    }

    public void moveTo(ByteBuffer target) {
        target.order(ByteOrder.LITTLE_ENDIAN);
        for (Values column : batch) {
            column.copyTo(batchRows, target);
        }
        batch = new Values[0];
        batchRows = 0;
    }

    private void addKey(GroupKey key) {
        if (!keys.isEmpty()) {
            pairs.add(new LongIds());
        }
        keys.add(key);
    }

    private boolean canRead(LeafReader leaf) throws IOException {
        for (GroupKey key : keys) {
            if (!key.canRead(leaf)) {
                return false;
            }
        }
        for (Accumulator operand : operands.values()) {
            if (!operand.canRead(leaf)) {
                return false;
            }
        }
        return true;
    }

    private boolean openNext() throws IOException {
        while (scan == null && nextSegment < segments.length) {
            scan = query.scan(segments[nextSegment++]);
        }
        if (scan != null) {
            LeafReader leaf = query.commit.leaf(segments[nextSegment - 1]);
            for (GroupKey key : keys) {
                key.open(leaf);
            }
            for (Accumulator operand : operands.values()) {
                operand.open(leaf);
            }
        }
        return scan != null;
    }

    private void add(int[] docs, int rows) throws IOException {
        long before = keyBytes();
        for (int key = 0; key < keys.size(); key++) {
            keys.get(key).read(docs, rows, key == 0 ? groups : ids);
            if (key > 0) {
                pair(pairs.get(key - 1), rows);
            }
        }
        // Terms may be long, and a block must not go far past the room.
        blockRows = keyBytes() - before > BLOCK_BYTES ? FIRST_BLOCK_ROWS : Math.min(MOST_BLOCK_ROWS, 2 * blockRows);
        int groupCount = groupCount();
        int[] counts = rowCounts = ArrayUtil.grow(rowCounts, groupCount);
        for (int row = 0; row < rows; row++) {
            counts[groups[row]]++;
        }
        for (Accumulator operand : operands.values()) {
            operand.add(docs, rows, groups, groupCount);
        }
    }

    private void pair(LongIds known, int rows) {
        for (int row = 0; row < rows; row++) {
            groups[row] = known.idOf((long) groups[row] << 32 | ids[row]);
        }
    }

    private int groupCount() {
        return keys.isEmpty() ? 1 : pairs.isEmpty() ? keys.get(0).count() : pairs.get(pairs.size() - 1).count();
    }

    private long keyBytes() {
        long bytes = 0;
        for (GroupKey key : keys) {
            bytes += key.byteCount();
        }
        return bytes;
    }

    /** About the size of the batch that it would make now. */
    private long heldBytes() {
        long groupBytes = 16L * calls.size();
        for (GroupKey key : keys) {
            groupBytes += 8 + key.byteCount() / key.count();
        }
        long bytes = groupBytes * (groupCount() - 1);
        for (Accumulator operand : operands.values()) {
            bytes += operand.byteCount();
        }
        return bytes;
    }

    private void makeBatch() {
        int[] filled = new int[rowCounts.length];
        for (int group = 0; group < rowCounts.length; group++) {
            if (rowCounts[group] > 0) {
                filled[batchRows++] = group;
            }
        }
        batch = new Values[batchRows == 0 ? 0 : keys.size() + calls.size()];
        Arrays.setAll(batch, column -> new Values());
        if (batchRows > 0) {
            writeCalls(filled);
            writeKeys(filled);
        }
        rowCounts = new int[0];
        keys.forEach(GroupKey::clear);
        pairs.replaceAll(full -> new LongIds());
        operands.values().forEach(Accumulator::clear);
    }

    private void writeCalls(int[] filled) {
        for (int i = 0; i < calls.size(); i++) {
            Call call = calls.get(i);
            Values out = batch[keys.size() + i];
            if (call.operand() != null) {
                call.operand().write(call.function(), filled, batchRows, out);
                continue;
            }
            out.reset(batchRows, true);
            for (int row = 0; row < batchRows; row++) {
                out.addNumber(rowCounts[filled[row]]);
            }
        }
    }

    /** Takes the groups apart, from the last key to the first. */
    private void writeKeys(int[] filled) {
        int[] own = new int[pairs.isEmpty() ? 0 : batchRows];
        for (int key = keys.size() - 1; key >= 0; key--) {
            for (int row = 0; key > 0 && row < batchRows; row++) {
                long pair = pairs.get(key - 1).value(filled[row]);
                own[row] = (int) pair;
                filled[row] = (int) (pair >>> 32);
            }
            keys.get(key).write(key == 0 ? filled : own, batchRows, batch[key]);
        }
    }
}
