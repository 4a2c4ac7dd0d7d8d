package shardflight;

import java.io.IOException;
import java.util.Arrays;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.util.ArrayUtil;
import org.apache.lucene.util.NumericUtils;

/** The aggregates of one numeric field, for each group. It keeps only what the wanted ones need. */
final class Accumulator {
    /** How the field's doc values stand for its numbers. */
    enum Encoding { INTEGER, DOUBLE, FLOAT, SCALED }

    private static final long LOW_HALF = 0xFFFFFFFFL;

    private final String field;
    private final Encoding encoding;
    private final double scalingFactor;
    private final Values values = new Values();
    private NumberReader reader;
    private int[] owners = new int[0];
    private double[] decoded = new double[0];

    private long[] counts = new long[0];
    // The others are null unless they are wanted.
    /** Of integers: the sums of their upper and lower halves, which a shard has too few rows to overflow. */
    private long[] halves;
    private double[] sums;
    /** The least and the greatest. Doc values are in the order of the numbers that they stand for. */
    private long[] extremes;
    /** The first value, the mean distance from it, and the sum of squared deviations, by Welford's method. */
    private double[] moments;
    private long[] listed;
    private long[] listedOwners = new long[0];
    private int listedCount;

    Accumulator(String field, Encoding encoding, double scalingFactor) {
        this.field = field;
        this.encoding = encoding;
        this.scalingFactor = scalingFactor;
    }

    void want(String function) {
        switch (function) {
            case "count" -> { }
            case "sum" -> {
                halves = encoding == Encoding.INTEGER ? new long[0] : null;
                sums = encoding == Encoding.INTEGER ? null : new double[0];
            }
            case "min", "max" -> extremes = new long[0];
            case "mean", "variance" -> moments = new double[0];
            case "list" -> listed = new long[0];
            default -> throw new IllegalArgumentException(function);
        }
    }

    boolean canRead(LeafReader leaf) throws IOException {
        return NumberReader.isSingleValued(leaf, field);
    }

    void open(LeafReader leaf) throws IOException {
        reader = new NumberReader(leaf, field);
    }

    /** Adds the first `rows` of `docs`, each to its group. There are `groupCount` groups so far. */
    void add(int[] docs, int rows, int[] groups, int groupCount) throws IOException {
        reader.read(docs, rows, Integer.MAX_VALUE, values);
        makeRoom(groupCount);
        int[] own = values.oneEach ? groups : groupsOfValues(groups, rows);
        long[] numbers = values.numbers;
        int count = values.count;
        if (sums != null || moments != null) {
            decode(numbers, count);
        }
        if (halves != null) {
            addHalves(numbers, own, count, moments == null ? 1 : 0);
        }
        if (moments != null) {
            addMoments(own, count);
        } else if (halves == null) {
            for (int i = 0; i < count; i++) {
                counts[own[i]]++;
            }
        }
        for (int i = 0; sums != null && i < count; i++) {
            sums[own[i]] += decoded[i];
        }
        if (extremes != null) {
            addExtremes(numbers, own, count);
        }
        if (listed != null) {
            listed = SpareArrays.grown(listed, listedCount, listedCount + count);
            listedOwners = SpareArrays.grown(listedOwners, listedCount, listedCount + count);
            System.arraycopy(numbers, 0, listed, listedCount, count);
            for (int i = 0; i < count; i++) {
                listedOwners[listedCount + i] = own[i];
            }
            listedCount += count;
        }
    }

    /** The size of the lists. */
    long byteCount() {
        return (long) Long.BYTES * listedCount;
    }

    /** Makes the column of a function for the groups from `first` on. Sums of integers take two words if any needs them. */
    void write(String function, int first, int rows, Values out) {
        out.reset(rows, true);
        if (function.equals("list")) {
            writeLists(first, rows, out);
            return;
        }
        boolean wide = false;
        for (int group = first; halves != null && group < first + rows; group++) {
            wide |= upperHalf(group) != (int) upperHalf(group);
        }
        for (int row = 0; row < rows; row++) {
            int group = first + row;
            if (counts[group] > 0 || function.equals("count")) {
                writeOne(function, group, wide, out);
            }
            out.endRow(row);
        }
    }

    void clear() {
        counts = new long[0];
        halves = halves == null ? null : new long[0];
        sums = sums == null ? null : new double[0];
        extremes = extremes == null ? null : new long[0];
        moments = moments == null ? null : new double[0];
        listed = listed == null ? null : SpareArrays.release(listed);
        listedOwners = SpareArrays.release(listedOwners);
        listedCount = 0;
    }

    private void writeOne(String function, int group, boolean wide, Values out) {
        switch (function) {
            case "count" -> out.addNumber(counts[group]);
            case "min" -> out.addNumber(extremes[2 * group]);
            case "max" -> out.addNumber(extremes[2 * group + 1]);
            case "mean" -> out.addNumber(Double.doubleToRawLongBits(moments[3 * group] + moments[3 * group + 1]));
            case "variance" -> out.addNumber(Double.doubleToRawLongBits(moments[3 * group + 2] / counts[group]));
            default -> {
                if (sums != null) {
                    out.addNumber(Double.doubleToRawLongBits(sums[group]));
                } else {
                    out.addNumber(upperHalf(group) << 32 | halves[2 * group + 1] & LOW_HALF);
                    if (wide) {
                        out.addNumber(upperHalf(group) >> 32);
                    }
                }
            }
        }
    }

    /** The sum without its lowest 32 bits. */
    private long upperHalf(int group) {
        return halves[2 * group] + (halves[2 * group + 1] >>> 32);
    }

    private void writeLists(int first, int rows, Values out) {
        int[] places = new int[counts.length];
        for (int row = 0; row < rows; row++) {
            places[first + row] = out.count;
            out.count += (int) counts[first + row];
            out.endRow(row);
        }
        out.numbers = SpareArrays.grown(out.numbers, 0, listedCount);
        for (int i = 0; i < listedCount; i++) {
            out.numbers[places[(int) listedOwners[i]]++] = listed[i];
        }
    }

    private void makeRoom(int groupCount) {
        int before = counts.length;
        if (groupCount <= before) {
            return;
        }
        int size = Math.max(groupCount, 2 * before);
        counts = Arrays.copyOf(counts, size);
        halves = halves == null ? null : Arrays.copyOf(halves, 2 * size);
        sums = sums == null ? null : Arrays.copyOf(sums, size);
        moments = moments == null ? null : Arrays.copyOf(moments, 3 * size);
        extremes = extremes == null ? null : Arrays.copyOf(extremes, 2 * size);
        for (int group = before; extremes != null && group < size; group++) {
            extremes[2 * group] = Long.MAX_VALUE;
            extremes[2 * group + 1] = Long.MIN_VALUE;
        }
    }

    private int[] groupsOfValues(int[] groups, int rows) {
        owners = ArrayUtil.grow(owners, rows + 1);
        for (int row = 0; row < rows; row++) {
            owners[values.rowEnds[row]] = groups[row]; // a row without a value is overwritten by the next
        }
        return owners;
    }

    private void decode(long[] numbers, int count) {
        decoded = ArrayUtil.grow(decoded, count);
        for (int i = 0; i < count; i++) {
            decoded[i] = encoding == Encoding.INTEGER ? numbers[i]
                    : encoding == Encoding.DOUBLE ? NumericUtils.sortableLongToDouble(numbers[i])
                    : encoding == Encoding.FLOAT ? NumericUtils.sortableIntToFloat((int) numbers[i])
                    : numbers[i] / scalingFactor;
        }
    }

    private void addHalves(long[] numbers, int[] own, int count, int counted) {
        long[] totals = halves;
        long[] seen = counts;
        for (int i = 0; i < count; i++) {
            int group = own[i];
            seen[group] += counted;
            totals[2 * group] += numbers[i] >> 32;
            totals[2 * group + 1] += numbers[i] & LOW_HALF;
        }
    }

    private void addExtremes(long[] numbers, int[] own, int count) {
        long[] ends = extremes;
        for (int i = 0; i < count; i++) {
            int at = 2 * own[i];
            if (numbers[i] < ends[at]) {
                ends[at] = numbers[i];
            }
            if (numbers[i] > ends[at + 1]) {
                ends[at + 1] = numbers[i];
            }
        }
    }

    private void addMoments(int[] own, int count) {
        double[] state = moments;
        for (int i = 0; i < count; i++) {
            int at = 3 * own[i];
            long seen = ++counts[own[i]];
            if (seen == 1) {
                state[at] = decoded[i];
            }
            double distance = decoded[i] - state[at];
            double deviation = distance - state[at + 1];
            double mean = state[at + 1] += deviation * (1.0 / seen);
            state[at + 2] += deviation * (distance - mean);
        }
    }
}
