package shardflight;

import java.io.IOException;
import org.apache.lucene.index.LeafReader;

/** A key of numbers, each cut down to a multiple of `step`. */
final class NumberKey implements GroupKey {
    /** Multiples that lie this near the first one are looked up in an array. */
    private static final int NEAR = 1 << 12;

    private final String field;
    private final long step;
    private LongIds known = new LongIds();
    private final Values values = new Values();
    private NumberReader reader;
    private int[] nearIds;
    private long nearStart;

    NumberKey(String field, long step) {
        this.field = field;
        this.step = step;
    }

    @Override
    public boolean canRead(LeafReader leaf) throws IOException {
        return NumberReader.isSingleValued(leaf, field);
    }

    @Override
    public void open(LeafReader leaf) throws IOException {
        reader = new NumberReader(leaf, field);
    }

    @Override
    public void read(int[] docs, int rows, int[] ids) throws IOException {
        reader.read(docs, rows, Integer.MAX_VALUE, values);
        long[] numbers = values.numbers;
        if (step > 1) {
            divide(numbers, values.count);
        }
        if (nearIds == null && values.count > 0) {
            nearIds = new int[NEAR];
            nearStart = numbers[0] - NEAR / 2;
        }
        int[] near = nearIds;
        long start = nearStart;
        for (int i = 0, count = values.count; i < count; i++) {
            long distance = numbers[i] - start;
            if ((distance & -NEAR) != 0) {
                ids[i] = known.idOf(numbers[i]) + 1;
            } else if ((ids[i] = near[(int) distance]) == 0) {
                ids[i] = near[(int) distance] = known.idOf(numbers[i]) + 1;
            }
        }
        values.spread(ids, rows);
    }

    /** Times mostly come in order, so that one division serves many. */
    private void divide(long[] numbers, int count) {
        long quotient = 0;
        long first = 0;
        for (int i = 0; i < count; i++) {
            long number = numbers[i];
            if (number < first || Long.compareUnsigned(number - first, step) >= 0) {
                quotient = Math.floorDiv(number, step);
                first = Math.multiplyExact(quotient, step);
            }
            numbers[i] = quotient;
        }
    }

    @Override
    public int count() {
        return known.count() + 1;
    }

    @Override
    public long byteCount() {
        return (long) Long.BYTES * known.count();
    }

    @Override
    public void write(Values out) {
        out.reset(known.count(), true);
        for (int id = 0; id < known.count(); id++) {
            out.addNumber(known.value(id) * step);
        }
    }

    @Override
    public void clear() {
        known = new LongIds();
        nearIds = null;
    }
}
