package shardflight;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;

/**
 * A few large arrays that a thread keeps for its next call. New ones would often outlive a collection of the young
 * generation, and so fill the old one. They hold whatever was left in them.
 */
final class SpareArrays {
    private static final int SHORTEST = 1 << 14;
    private static final int LONGEST = 1 << 19;
    private static final int MOST = 3;
    private static final ThreadLocal<Deque<long[]>> SPARE = ThreadLocal.withInitial(ArrayDeque::new);

    private SpareArrays() {}

    /** Returns an array of at least `size`, which begins with the first `used` of `array`. */
    static long[] grown(long[] array, int used, int size) {
        if (array.length >= size) {
            return array;
        }
        long[] spare = size < SHORTEST ? null : SPARE.get().poll();
        if (spare == null || spare.length < size) {
            return Arrays.copyOf(array, 2 * size);
        }
        System.arraycopy(array, 0, spare, 0, used);
        return spare;
    }

    /** Takes an array that is no longer used, and returns an empty one for its place. */
    static long[] release(long[] array) {
        if (array.length >= SHORTEST && array.length <= LONGEST && SPARE.get().size() < MOST) {
            SPARE.get().push(array);
        }
        return new long[0];
    }
}
