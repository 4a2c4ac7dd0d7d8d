package shardflight;

import java.util.Arrays;

/** Numbers distinct pairs of ids from 0, in the order in which they first come. */
final class PairIds {
    /** While all possible pairs are so few, each has a place of its own in a table, which is quicker than a hash. */
    private static final int MOST_PLACES = 1 << 21;
    private static final int SPARE_PLACES = 1 << 16;
    // A thread keeps a large table for its next use, since one for each read would keep the collector busy.
    private static final ThreadLocal<int[]> SPARE = new ThreadLocal<>();

    private int[] firsts = new int[0];
    private int[] seconds = new int[0];
    private int count;
    /** Each is a number plus 1, or 0 where it is free. */
    private int[] table = new int[0];
    private int firstLimit;
    private int secondLimit;
    private LongIds hashed;

    /** Replaces each of `first` by the number of its pair with `second`. The ids are below the two counts. */
    void join(int[] first, int firstCount, int[] second, int secondCount, int rows) {
        if (count + rows > firsts.length) {
            firsts = Arrays.copyOf(firsts, 2 * (count + rows));
            seconds = Arrays.copyOf(seconds, firsts.length);
        }
        if (hashed == null && (firstCount > firstLimit || secondCount > secondLimit)) {
            widen(firstCount, secondCount);
        }
        int next = count;
        for (int row = 0; row < rows; row++) {
            // They are overwritten unless the pair is new, which saves a branch that cannot be predicted.
            firsts[next] = first[row];
            seconds[next] = second[row];
            int number;
            if (hashed == null) {
                int place = first[row] * secondLimit + second[row];
                int known = table[place];
                table[place] = known |= (known - 1) >> 31 & next + 1;
                number = known - 1;
            } else {
                number = hashed.idOf((long) first[row] << 32 | second[row]);
            }
            next += (next - 1 - number) >>> 31;
            first[row] = number;
        }
        count = next;
    }

    int count() {
        return count;
    }

    /** Replaces each number by its pair's first id, and returns the second ones. This ends its use. */
    int[] split(int[] numbers) {
        int[] own = new int[numbers.length];
        for (int i = 0; i < numbers.length; i++) {
            own[i] = seconds[numbers[i]];
            numbers[i] = firsts[numbers[i]];
        }
        releaseTable();
        return own;
    }

    private void widen(int firstCount, int secondCount) {
        releaseTable();
        firstLimit = firstCount <= firstLimit ? firstLimit : firstCount + firstCount / 2;
        secondLimit = secondCount <= secondLimit ? secondLimit : secondCount + secondCount / 2;
        long places = (long) firstLimit * secondLimit;
        if (places > MOST_PLACES) {
            hashed = new LongIds();
            for (int number = 0; number < count; number++) {
                hashed.idOf((long) firsts[number] << 32 | seconds[number]);
            }
            return;
        }
        if (places > SPARE_PLACES && SPARE.get() != null) {
            table = SPARE.get();
            SPARE.remove();
        } else {
            table = new int[places > SPARE_PLACES ? MOST_PLACES : (int) places];
        }
        for (int number = 0; number < count; number++) {
            table[firsts[number] * secondLimit + seconds[number]] = number + 1;
        }
    }

    private void releaseTable() {
        if (table.length == MOST_PLACES) {
            Arrays.fill(table, 0, firstLimit * secondLimit, 0);
            SPARE.set(table);
        }
        table = new int[0];
    }
}
