package shardflight;

/** Numbers distinct pairs of ids from 0, in the order in which they first come. */
final class PairIds {
    /** While all possible pairs fit in so many bits, each has a place in a table, which is quicker than a hash. */
    private static final int MOST_BITS = 1 << 24;

    /** If not, it only collects the pairs, and a place is one bit. */
    private final boolean givesNumbers;
    private long[] pairs = new long[0];
    private int count;
    /** Each is a number plus 1, or 0 where it is free. Or else these are bits. */
    private int[] table;
    private int firstBits = -1;
    private int secondBits = -1;
    private LongIds hashed;

    PairIds(boolean givesNumbers) {
        this.givesNumbers = givesNumbers;
    }

    /** Replaces each of `first` by the number of its pair with `second`. The ids are below the two counts. */
    void join(int[] first, int firstCount, int[] second, int secondCount, int rows) {
        if (hashed == null && (bitsFor(firstCount) > firstBits || bitsFor(secondCount) > secondBits)) {
            widen(bitsFor(firstCount), bitsFor(secondCount));
        }
        if (hashed != null) {
            for (int row = 0; row < rows; row++) {
                first[row] = hashed.idOf((long) first[row] << 32 | second[row]);
            }
            return;
        }
        pairs = SpareArrays.grown(pairs, count, count + rows);
        count = givesNumbers ? number(first, second, rows) : collect(first, second, rows);
    }

    int count() {
        return hashed == null ? count : hashed.count();
    }

    /** Replaces each number by its pair's first id, and returns the second ones. This ends its use. */
    int[] split(int[] numbers) {
        int[] seconds = new int[numbers.length];
        for (int i = 0; i < numbers.length; i++) {
            long pair = hashed == null ? pairs[numbers[i]] : hashed.value(numbers[i]);
            seconds[i] = (int) pair;
            numbers[i] = (int) (pair >>> 32);
        }
        pairs = SpareArrays.release(pairs);
        return seconds;
    }

    private int number(int[] first, int[] second, int rows) {
        int next = count;
        for (int row = 0; row < rows; row++) {
            int place = first[row] << secondBits | second[row];
            if (table[place] == 0) {
                pairs[next] = (long) first[row] << 32 | second[row];
                table[place] = ++next;
            }
            first[row] = table[place] - 1;
        }
        return next;
    }

    private int collect(int[] first, int[] second, int rows) {
        long[] found = pairs;
        int[] bits = table;
        int shift = secondBits;
        int next = count;
        for (int row = 0; row < rows; row++) {
            int place = first[row] << shift | second[row];
            int word = bits[place >>> 5];
            // It is overwritten unless it is new, which saves a branch that cannot be predicted.
            found[next] = (long) first[row] << 32 | second[row];
            next += ~word >>> place & 1;
            bits[place >>> 5] = word | 1 << place;
        }
        return next;
    }

    private void widen(int neededFirst, int neededSecond) {
        firstBits = Math.max(firstBits, neededFirst);
        secondBits = Math.max(secondBits, neededSecond);
        long places = 1L << firstBits + secondBits;
        if (places > MOST_BITS / (givesNumbers ? Integer.SIZE : 1)) {
            hashed = new LongIds();
            for (int number = 0; number < count; number++) {
                hashed.idOf(pairs[number]);
            }
            return;
        }
        table = new int[(int) (givesNumbers ? places : places / Integer.SIZE + 1)];
        for (int number = 0; number < count; number++) {
            int place = (int) (pairs[number] >>> 32) << secondBits | (int) pairs[number];
            if (givesNumbers) {
                table[place] = number + 1;
            } else {
                table[place >>> 5] |= 1 << place;
            }
        }
    }

    private static int bitsFor(int count) {
        return Integer.SIZE - Integer.numberOfLeadingZeros(count - 1);
    }
}
