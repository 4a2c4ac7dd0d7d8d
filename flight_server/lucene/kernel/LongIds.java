package shardflight;

import java.util.concurrent.ThreadLocalRandom;
import org.apache.lucene.util.ArrayUtil;

/** Numbers distinct longs from 0, in the order in which they first come. */
final class LongIds {
    // Random, so that no data can be made to collide. It does not bear on the numbers.
    private final long factor = ThreadLocalRandom.current().nextLong() | 1;
    /** Each is an id plus 1, or 0 where it is free. */
    private int[] slots = new int[256];
    private int shift = 56;
    private long[] values = new long[64];
    private int count;

    int idOf(long value) {
        int[] table = slots;
        for (int slot = slotOf(value); ; slot = (slot + 1) & (table.length - 1)) {
            int id = table[slot] - 1;
            if (id < 0) {
                return add(value, slot);
            }
            if (values[id] == value) {
                return id;
            }
        }
    }

    long value(int id) {
        return values[id];
    }

    int count() {
        return count;
    }

    private int slotOf(long value) {
        long mixed = value * factor;
        return (int) ((mixed ^ mixed >>> 32) * 0x9E3779B97F4A7C15L >>> shift);
    }

    private int add(long value, int slot) {
        if (count == values.length) {
            values = ArrayUtil.grow(values, 2 * count);
        }
        values[count] = value;
        slots[slot] = ++count;
        // A small table is kept sparse, since a second look is a branch that the processor mispredicts.
        if (count > slots.length >> (slots.length < 1 << 14 ? 4 : 1)) {
            slots = new int[4 * slots.length];
            shift -= 2;
            for (int id = 0; id < count; id++) {
                int free = slotOf(values[id]);
                while (slots[free] != 0) {
                    free = (free + 1) & (slots.length - 1);
                }
                slots[free] = id + 1;
            }
        }
        return count - 1;
    }
}
