package shardflight;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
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
    private final List<PairIds> pairs = new ArrayList<>();
    private final Map<String, Accumulator> operands = new HashMap<>();
    private final List<Call> calls = new ArrayList<>();
    private final int[] groups = new int[MOST_BLOCK_ROWS];
    private final int[] ids = new int[MOST_BLOCK_ROWS];
    private boolean countsRows;
    private int[] rowCounts = new int[0];
    private int blockRows = FIRST_BLOCK_ROWS;
    private int[] segments = new int[0];
    private int nextSegment;
    private SegmentScan scan;
    private Values[] batch = new Values[0];
    private int[][] keyIds = new int[0][];
    private int batchRows;

    public ShardGrouping(ShardQuery query, long roomBytes) {
        this.query = query;
        this.roomBytes = roomBytes;
    }

    public void byTerms(String field, boolean addresses) {
        addKey(new TermKey(query.commit, field, addresses));
    }

    public void byNumbers(String field, long step) {
        addKey(new NumberKey(field, step));
    }

    public void countRows() {
        countsRows = true;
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

    /** Each key's distinct values and each call's column, and then each key's ids. */
    public void moveTo(ByteBuffer target) {
        target.order(ByteOrder.LITTLE_ENDIAN);
        for (Values column : batch) {
            column.copyTo(batchRows, target);
        }
        IntBuffer rest = target.asIntBuffer();
        Arrays.stream(keyIds).forEach(rest::put);
        keyIds = new int[0][];
        batch = new Values[0];
        batchRows = 0;
    }

    private void addKey(GroupKey key) {
        if (!keys.isEmpty()) {
            pairs.add(new PairIds());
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
                pairs.get(key - 1).join(groups, groupCount(key), ids, keys.get(key).count(), rows);
            }
        }
        // Terms may be long, and a block must not go far past the room.
        blockRows = keyBytes() - before > BLOCK_BYTES ? FIRST_BLOCK_ROWS : Math.min(MOST_BLOCK_ROWS, 2 * blockRows);
        int groupCount = groupCount(keys.size());
        if (countsRows || pairs.isEmpty()) {
            int[] counts = rowCounts = ArrayUtil.grow(rowCounts, groupCount);
            for (int row = 0; row < rows; row++) {
                counts[groups[row]]++;
            }
        }
        for (Accumulator operand : operands.values()) {
            operand.add(docs, rows, groups, groupCount);
        }
    }

    /** By so many of the keys. */
    private int groupCount(int by) {
        return by == 0 ? 1 : by == 1 ? keys.get(0).count() : pairs.get(by - 2).count();
    }

    private long keyBytes() {
        long bytes = 0;
        for (GroupKey key : keys) {
            bytes += key.byteCount();
        }
        return bytes;
    }

    /** About the size of the batch that it would make now, with its keys written out. */
    private long heldBytes() {
        long groupBytes = 16L * calls.size();
        for (GroupKey key : keys) {
            groupBytes += 8 + key.byteCount() / key.count();
        }
        long bytes = groupBytes * (groupCount(keys.size()) - 1);
        for (Accumulator operand : operands.values()) {
            bytes += operand.byteCount();
        }
        return bytes;
    }

    private void makeBatch() {
        boolean hasNullKey = pairs.isEmpty() && rowCounts.length > 0 && rowCounts[0] > 0;
        // Every group has a row, but the only key's null may have none.
        int first = hasNullKey || !pairs.isEmpty() ? 0 : 1;
        batchRows = groupCount(keys.size()) - first;
        batch = new Values[batchRows == 0 ? 0 : keys.size() + calls.size()];
        Arrays.setAll(batch, column -> new Values());
        keyIds = new int[keys.size()][];
        if (batchRows > 0) {
            writeCalls(first);
            writeKeys(first);
        }
        rowCounts = new int[0];
        keys.forEach(GroupKey::clear);
        pairs.replaceAll(full -> new PairIds());
        operands.values().forEach(Accumulator::clear);
    }

    private void writeCalls(int first) {
        for (int i = 0; i < calls.size(); i++) {
            Call call = calls.get(i);
            Values out = batch[keys.size() + i];
            if (call.operand() != null) {
                call.operand().write(call.function(), first, batchRows, out);
                continue;
            }
            out.reset(batchRows, true);
            for (int row = 0; row < batchRows; row++) {
                out.addNumber(rowCounts[first + row]);
            }
        }
    }

    /** Takes the groups apart, from the last key to the first. */
    private void writeKeys(int first) {
        int[] rest = new int[batchRows];
        for (int row = 0; row < batchRows; row++) {
            rest[row] = first + row;
        }
        for (int key = keys.size() - 1; key >= 0; key--) {
            keyIds[key] = key == 0 ? rest : pairs.get(key - 1).split(rest);
            keys.get(key).write(batch[key]);
        }
    }
}
