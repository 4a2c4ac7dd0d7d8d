package shardflight;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.util.ArrayUtil;

/**
 * Partial aggregates of a query's rows, made from doc values alone. A group may come in several batches, and between
 * them it holds nothing large.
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
    private final Deque<Integer> waiting = new ArrayDeque<>();
    /** The segments whose doc values it cannot read. */
    private final List<Integer> refused = new ArrayList<>();
    private boolean countsRows;
    private boolean hasNull;
    private int[] rowCounts = new int[0];
    private int blockRows = FIRST_BLOCK_ROWS;
    private SegmentScan scan;

    /**
     * Each of `parts` is four texts: "terms", "addresses" or "numbers" for a key, or else a call's function; a field,
     * which is empty for a count of rows; the field's encoding; and a key's step or a call's scaling factor.
     */
    public ShardGrouping(ShardQuery query, String[] parts, int[] offered, long roomBytes) throws IOException {
        this.query = query;
        this.roomBytes = roomBytes;
        for (int at = 0; at < parts.length; at += 4) {
            add(parts[at], parts[at + 1], parts[at + 2], parts[at + 3]);
        }
        startPairs();
        for (int segment : offered) {
            (canRead(query.commit.leaf(segment)) ? waiting : refused).add(segment);
        }
    }

    /**
     * Returns a batch of about `mostRows` rows' groups, or fewer if they fill the room. It begins with integers: how many
     * rows it has read, 1 if those were the last, the numbers of groups and of refused segments, those segments, and
     * three buffer sizes for each column. At a multiple of eight follow the buffers of each key's distinct values and of
     * each call, and then each key's ids. All is in one array, since each call from Python waits for the GIL.
     */
    public byte[] next(int mostRows) throws IOException {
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
        if (!more) {
            query.keepForReuse();
        }
        // Every group has a row but perhaps the first, which is the only key's null, or the only group.
        int first = (keys.size() == 1 ? hasNull : read > 0 || !keys.isEmpty()) ? 0 : 1;
        byte[] batch = write(read, more, first, groupCount(keys.size()) - first);
        rowCounts = new int[0];
        hasNull = false;
        keys.forEach(GroupKey::clear);
        operands.values().forEach(Accumulator::clear);
        startPairs();
        return batch;
    }

    private void add(String kind, String field, String encoding, String number) {
        if (kind.equals("terms") || kind.equals("addresses")) {
            keys.add(new TermKey(query.commit, field, kind.equals("addresses")));
        } else if (kind.equals("numbers")) {
            keys.add(new NumberKey(field, Long.parseLong(number)));
        } else if (field.isEmpty()) {
            countsRows = true;
            calls.add(new Call(kind, null));
        } else {
            Accumulator operand = operands.computeIfAbsent(
                    field, name -> new Accumulator(name, Accumulator.Encoding.valueOf(encoding), Double.parseDouble(number)));
            operand.want(kind);
            calls.add(new Call(kind, operand));
        }
    }

    private void startPairs() {
        pairs.clear();
        for (int key = 1; key < keys.size(); key++) {
            pairs.add(new PairIds(key + 1 < keys.size() || !calls.isEmpty()));
        }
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
        int segment = -1;
        while (scan == null && !waiting.isEmpty()) {
            scan = query.scan(segment = waiting.remove());
        }
        if (scan != null) {
            LeafReader leaf = query.commit.leaf(segment);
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
            hasNull |= keys.get(key).read(docs, rows, key == 0 ? groups : ids);
            if (key > 0) {
                pairs.get(key - 1).join(groups, groupCount(key), ids, keys.get(key).count(), rows);
            }
        }
        // Terms may be long, and a block must not go far past the room.
        blockRows = keyBytes() - before > BLOCK_BYTES ? FIRST_BLOCK_ROWS : Math.min(MOST_BLOCK_ROWS, 2 * blockRows);
        int groupCount = groupCount(keys.size());
        if (countsRows) {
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

    private byte[] write(int read, boolean more, int first, int rows) {
        Values[] columns = new Values[keys.size() + calls.size()];
        Arrays.setAll(columns, column -> new Values());
        for (int i = 0; rows > 0 && i < columns.length; i++) {
            if (i < keys.size()) {
                keys.get(i).write(columns[i]);
            } else {
                writeCall(calls.get(i - keys.size()), first, rows, columns[i]);
            }
        }
        int sizesAt = 4 + refused.size();
        int[] head = Arrays.copyOf(new int[] {read, more ? 0 : 1, rows, refused.size()}, sizesAt + 3 * columns.length + 1 & ~1);
        for (int i = 0; i < refused.size(); i++) {
            head[4 + i] = refused.get(i);
        }
        int size = Integer.BYTES * (head.length + rows * keys.size());
        for (int i = 0; rows > 0 && i < columns.length; i++) {
            columns[i].sizes(rows, head, sizesAt + 3 * i);
        }
        for (int i = sizesAt; i < head.length; i++) {
            size += head[i] + 7 & ~7;
        }
        ByteBuffer target = ByteBuffer.allocate(size).order(ByteOrder.LITTLE_ENDIAN);
        target.asIntBuffer().put(head);
        target.position(Integer.BYTES * head.length);
        for (int i = 0; rows > 0 && i < columns.length; i++) {
            columns[i].copyTo(rows, target);
            SpareArrays.release(columns[i].numbers);
        }
        writeIds(first, rows, target.asIntBuffer());
        return target.array();
    }

    private void writeCall(Call call, int first, int rows, Values out) {
        if (call.operand() != null) {
            call.operand().write(call.function(), first, rows, out);
            return;
        }
        out.reset(rows, true);
        for (int row = 0; row < rows; row++) {
            out.addNumber(rowCounts[first + row]);
        }
    }

    /** Takes the groups apart, from the last key to the first. An id is a place among the values, or -1 for null. */
    private void writeIds(int first, int rows, IntBuffer target) {
        int[] rest = new int[rows];
        for (int row = 0; row < rows; row++) {
            rest[row] = first + row;
        }
        for (int key = keys.size() - 1; key >= 0; key--) {
            int[] own = key == 0 ? rest : pairs.get(key - 1).split(rest);
            for (int row = 0; row < rows; row++) {
                own[row]--;
            }
            target.put(key * rows, own);
        }
    }
}
