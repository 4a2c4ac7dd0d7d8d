package shardflight;

import java.io.IOException;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import org.apache.lucene.util.ArrayUtil;
import org.apache.lucene.util.BytesRef;
import org.apache.lucene.util.BytesRefHash;

/**
 * Numbers a field's terms from 1 through all of a shard's segments. Unlike Lucene's global ordinals, it learns only the
 * terms that are asked for, and still holds after a commit. One reader at a time borrows it.
 */
final class ShardTerms {
    private static final long CACHE_BYTES = Runtime.getRuntime().maxMemory() / 8;
    /** So many of the longest terms that Lucene allows take 8 MiB. */
    private static final int TERMS_AT_ONCE = 256;
    /** The hash's slots and offsets, and the table that a reader has for them. */
    private static final int BYTES_A_TERM = 24;
    private static final int EMPTY_BYTES = 40 << 10;
    private static final LinkedHashMap<String, ShardTerms> IDLE = new LinkedHashMap<>();
    private static long idleBytes;

    private final String key;
    private final BytesRefHash terms = new BytesRefHash();
    /** For each segment's id, the number of each ordinal, or 0 if it is not known yet. */
    private final Map<String, int[]> numbers = new HashMap<>();
    private long bytes = EMPTY_BYTES;

    private ShardTerms(String key) {
        this.key = key;
    }

    /** Forgets all segments but these. */
    static synchronized ShardTerms borrow(String key, Set<String> segments) {
        ShardTerms found = IDLE.remove(key);
        if (found == null) {
            return new ShardTerms(key);
        }
        idleBytes -= found.size();
        found.numbers.keySet().retainAll(segments);
        return found;
    }

    static synchronized void forgetAll() {
        IDLE.clear();
        idleBytes = 0;
    }

    /** Ends its use. */
    void giveBack() {
        synchronized (ShardTerms.class) {
            if (size() < CACHE_BYTES / 4 && IDLE.putIfAbsent(key, this) == null) {
                idleBytes += size();
            }
            for (Iterator<ShardTerms> oldest = IDLE.values().iterator(); idleBytes > CACHE_BYTES; oldest.remove()) {
                idleBytes -= oldest.next().size();
            }
        }
    }

    int count() {
        return terms.size();
    }

    /** Replaces the first `count` of a segment's ordinals by their numbers, in `out`. */
    void number(String segment, TermReader reader, long[] ordinals, int count, int[] out) throws IOException {
        int[] known = numbers.computeIfAbsent(segment, id -> new int[reader.termCount()]);
        int least = 1;
        for (int i = 0; i < count; i++) {
            least = Math.min(least, out[i] = known[(int) ordinals[i]]);
        }
        if (least == 0) {
            learn(reader, known, ordinals, count);
            for (int i = 0; i < count; i++) {
                out[i] = known[(int) ordinals[i]];
            }
        }
    }

    BytesRef term(int number, BytesRef holder) {
        return terms.get(number - 1, holder);
    }

    /** If it fails, `known` is left unsound, and so this must not be given back. */
    private void learn(TermReader reader, int[] known, long[] ordinals, int count) throws IOException {
        int[] unknown = new int[0];
        int found = 0;
        for (int i = 0; i < count; i++) {
            int ordinal = (int) ordinals[i];
            if (known[ordinal] == 0) {
                known[ordinal] = -1;
                unknown = ArrayUtil.grow(unknown, found + 1);
                unknown[found++] = ordinal;
            }
        }
        Values read = new Values();
        for (int from = 0; from < found; from += TERMS_AT_ONCE) {
            int size = Math.min(TERMS_AT_ONCE, found - from);
            reader.readTerms(unknown, from, size, read);
            BytesRef term = new BytesRef(read.bytes);
            for (int i = 0; i < size; i++) {
                term.offset = read.byteEnds[i];
                term.length = read.byteEnds[i + 1] - term.offset;
                int id = terms.add(term);
                bytes += id < 0 ? 0 : BYTES_A_TERM + term.length;
                known[unknown[from + i]] = id < 0 ? -id : id + 1;
            }
        }
    }

    private long size() {
        long size = bytes;
        for (int[] each : numbers.values()) {
            size += (long) Integer.BYTES * each.length;
        }
        return size;
    }
}
