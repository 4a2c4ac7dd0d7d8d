package shardflight;

import static shardflight.Bytes.VH_LE_LONG;

import java.nio.ByteBuffer;
import org.apache.lucene.util.ArrayUtil;

/** One column of a batch, laid out as Arrow lays it out: either 64-bit numbers or runs of bytes. */
final class Values {
    private static final int TWO_WORDS = 16;

    /** Row i holds the values from rowEnds[i] to rowEnds[i + 1]; unused while each row holds one. */
    int[] rowEnds = new int[1];
    boolean oneEach;
    int count;
    boolean numeric;
    long[] numbers = new long[0];
    /** Scratch space for the reader. */
    int[] places = new int[0];
    int[] byteEnds = new int[1];
    byte[] bytes = new byte[0];

    void reset(int rows, boolean holdsNumbers) {
        numeric = holdsNumbers;
        oneEach = true;
        count = 0;
        rowEnds = ArrayUtil.grow(rowEnds, rows + 1);
        if (holdsNumbers) {
            numbers = ArrayUtil.grow(numbers, rows);
        }
    }

    void addNumber(long number) {
        if (count == numbers.length) {
            numbers = ArrayUtil.grow(numbers, count + 1);
        }
        numbers[count++] = number;
    }

    void addBytes(byte[] source, int offset, int length) {
        int start = reserve(length);
        if (length <= TWO_WORDS && offset + TWO_WORDS <= source.length) {
            VH_LE_LONG.set(bytes, start, (long) VH_LE_LONG.get(source, offset));
            VH_LE_LONG.set(bytes, start + 8, (long) VH_LE_LONG.get(source, offset + 8));
        } else {
            System.arraycopy(source, offset, bytes, start, length);
        }
    }

    /** Adds a value whose bytes the caller writes at the returned offset. */
    int reserve(int length) {
        int start = byteEnds[count];
        // Storing an array costs the collector's barrier, even if it is the same one.
        if (count + 2 > byteEnds.length || length > bytes.length - TWO_WORDS - start) {
            byteEnds = ArrayUtil.grow(byteEnds, count + 2);
            bytes = ArrayUtil.grow(bytes, Math.addExact(start + TWO_WORDS, length));
        }
        byteEnds[++count] = start + length;
        return start;
    }

    void endRow(int row) {
        rowEnds[row + 1] = count;
        oneEach &= count == row + 1;
    }

    /** Moves `ids`, one for each value, to their rows, which have one at most. Those without get 0, and make it true. */
    boolean spread(int[] ids, int rows) {
        for (int row = rows - 1; !oneEach && row >= 0; row--) {
            ids[row] = rowEnds[row + 1] > rowEnds[row] ? ids[rowEnds[row]] : 0;
        }
        return !oneEach;
    }

    /** Puts the `moreRows` of `more` after these `rows`, with each of its numbers raised by `added`. */
    void append(Values more, int rows, int moreRows, int added) {
        if (!oneEach || !more.oneEach) {
            rowEnds = ArrayUtil.grow(rowEnds, rows + moreRows + 1);
            for (int row = 1; oneEach && row <= rows; row++) {
                rowEnds[row] = row;
            }
            for (int row = 1; row <= moreRows; row++) {
                rowEnds[rows + row] = count + (more.oneEach ? row : more.rowEnds[row]);
            }
            oneEach = false;
        }
        if (numeric) {
            numbers = ArrayUtil.grow(numbers, count + more.count);
            for (int i = 0; i < more.count; i++) {
                numbers[count + i] = more.numbers[i] + added;
            }
        } else {
            int start = byteEnds[count];
            bytes = ArrayUtil.grow(bytes, Math.addExact(start, more.byteCount()));
            System.arraycopy(more.bytes, 0, bytes, start, more.byteCount());
            byteEnds = ArrayUtil.grow(byteEnds, count + more.count + 1);
            for (int i = 1; i <= more.count; i++) {
                byteEnds[count + i] = start + more.byteEnds[i];
            }
        }
        count += more.count;
    }

    int byteCount() {
        return numeric ? count * Long.BYTES : byteEnds[count];
    }

    long capacity() {
        return (long) Long.BYTES * numbers.length + bytes.length + 4L * (rowEnds.length + byteEnds.length + places.length);
    }

    /** The sizes of the three buffers: row offsets, numbers or byte offsets, bytes. */
    void sizes(int rows, int[] sizes, int at) {
        sizes[at] = oneEach ? 0 : (rows + 1) * Integer.BYTES;
        sizes[at + 1] = numeric ? count * Long.BYTES : (count + 1) * Integer.BYTES;
        sizes[at + 2] = numeric ? 0 : byteEnds[count];
    }

    void copyTo(int rows, ByteBuffer target) {
        if (!oneEach) {
            target.asIntBuffer().put(rowEnds, 0, rows + 1);
            skip(target, (rows + 1) * Integer.BYTES);
        }
        if (numeric) {
            target.asLongBuffer().put(numbers, 0, count);
            skip(target, count * Long.BYTES);
        } else {
            target.asIntBuffer().put(byteEnds, 0, count + 1);
            skip(target, (count + 1) * Integer.BYTES);
            target.put(target.position(), bytes, 0, byteEnds[count]);
            skip(target, byteEnds[count]);
        }
    }

    /** Each buffer starts on a multiple of eight. */
    private static void skip(ByteBuffer target, int length) {
        target.position(target.position() + ((length + 7) & ~7));
    }
}
