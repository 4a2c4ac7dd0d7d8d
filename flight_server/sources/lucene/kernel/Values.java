package shardflight;

import java.nio.ByteBuffer;
import org.apache.lucene.util.ArrayUtil;

/** One column of a batch, laid out as Arrow lays it out: either 64-bit numbers or runs of bytes. */
final class Values {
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
        numbers = ArrayUtil.grow(numbers, count + 1);
        numbers[count++] = number;
    }

    void addBytes(byte[] source, int offset, int length) {
        int start = reserve(length);
        System.arraycopy(source, offset, bytes, start, length);
    }

    /** Adds a value whose bytes the caller writes at the returned offset. */
    int reserve(int length) {
        int start = byteEnds[count];
        byteEnds = ArrayUtil.grow(byteEnds, count + 2);
        bytes = ArrayUtil.grow(bytes, Math.addExact(start, length));
        byteEnds[++count] = start + length;
        return start;
    }

    void endRow(int row) {
        rowEnds[row + 1] = count;
        oneEach &= count == row + 1;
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
