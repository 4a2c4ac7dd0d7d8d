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
    public boolean read(int[] docs, int rows, int[] ids) throws IOException {
        reader.read(docs, rows, Integer.MAX_VALUE, values);
        long[] numbers = values.numbers;
        int count = values.count;
        if (nearIds == null && count > 0) {
            nearIds = new int[NEAR];
            nearStart = Math.floorDiv(numbers[0], step) - NEAR / 2;
        }
        if (step == 1) {
            for (int i = 0; i < count; i++) {
                ids[i] = idOf(numbers[i]);
            }
        } else {
            cut(numbers, count, ids);
        }
        return values.spread(ids, rows);
    }

    /** Times mostly come in order, so that one division serves many. */
    private void cut(long[] numbers, int count, int[] ids) {
        for (int i = 0; i < count; ) {
            long quotient = Math.floorDiv(numbers[i], step);
            long first = Math.multiplyExact(quotient, step);
            long last = first + Math.min(step - 1, Long.MAX_VALUE - Math.max(0, first));
            int id = idOf(quotient);
            do {
                ids[i++] = id;
            } while (i < count && numbers[i] >= first && numbers[i] <= last);
        }
    }

    private int idOf(long quotient) {
        long distance = quotient - nearStart;
        if ((distance & -NEAR) != 0) {
            return known.idOf(quotient) + 1;
        }
        int id = nearIds[(int) distance];
        return id != 0 ? id : (nearIds[(int) distance] = known.idOf(quotient) + 1);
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
