package shardflight;

import static shardflight.Bytes.VH_LE_LONG;

import java.io.IOException;
import java.net.InetAddress;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Iterator;
import java.util.LinkedHashMap;
import org.apache.lucene.index.SortedSetDocValues;
import org.apache.lucene.index.TermsEnum;
import org.apache.lucene.util.ArrayUtil;
import org.apache.lucene.util.BytesRef;

/** Terms decompressed side by side, since looking one up in Lucene decompresses a block of 64. */
final class Dictionary {
    /** Copying moves whole words, so both sides keep this many spare bytes. */
    static final int SLACK = 16;
    static final long CACHE_BYTES = Runtime.getRuntime().maxMemory() / 4;
    /** Terms are fetched so many at a time, in a loop of its own, so that their cache misses overlap. */
    private static final int FETCHED = 256;
    /** So few stay in the processor's cache, and need no such loop. */
    static final int FEW_TERMS = 4096;
    private static final int SAMPLED_TERMS = 16;
    private static final byte[] IPV4_PREFIX = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1, -1};
    // Segments never change, so an entry cannot go stale.
    private static final LinkedHashMap<String, Dictionary> CACHE = new LinkedHashMap<>(64, 0.75f, true);
    private static long cachedBytes;

    private int[] ends;
    private byte[] bytes = new byte[64];
    /** In place of those, where all terms are short: two words each, whose last byte is the length. */
    private long[] slots;
    private int count;
    private final boolean addresses;

    Dictionary(int terms, boolean addresses) {
        ends = new int[terms + 1];
        this.addresses = addresses;
    }

    /** Judged by a sample of the terms. */
    static boolean fits(SortedSetDocValues values) throws IOException {
        long terms = values.getValueCount();
        long sampledBytes = 0;
        for (int i = 0; i < SAMPLED_TERMS && terms > FEW_TERMS; i++) {
            sampledBytes += values.lookupOrd(terms * i / SAMPLED_TERMS).length;
        }
        return terms * (8 + sampledBytes / SAMPLED_TERMS) < CACHE_BYTES / 4;
    }

    /** Every term, or null if they are too large to keep. */
    static Dictionary load(String key, SortedSetDocValues values, boolean addresses) throws IOException {
        long limit = CACHE_BYTES / 4;
        if (values.getValueCount() * 8 > limit) {
            return null;
        }
        int termCount = (int) values.getValueCount();
        Dictionary loaded = inSlots(values.termsEnum(), termCount, addresses);
        if (loaded == null) {
            loaded = new Dictionary(termCount, addresses);
            TermsEnum terms = values.termsEnum();
            for (BytesRef term = terms.next(); term != null; term = terms.next()) {
                loaded.add(term);
                if (loaded.size() > limit) {
                    return null;
                }
            }
        }
        remember(key, loaded);
        return loaded;
    }

    /** Null unless every term is short. */
    private static Dictionary inSlots(TermsEnum terms, int termCount, boolean addresses) throws IOException {
        Dictionary loaded = new Dictionary(1, addresses);
        for (int i = 0; i < termCount; i++) {
            loaded.count = 0;
            loaded.add(terms.next());
            long length = loaded.byteCount();
            if (length >= SLACK) {
                return null;
            }
            if (i == 0) {
                loaded.slots = new long[2 * termCount];
            }
            loaded.slots[2 * i] = (long) VH_LE_LONG.get(loaded.bytes, 0);
            loaded.slots[2 * i + 1] = (long) VH_LE_LONG.get(loaded.bytes, 8) << 8 >>> 8 | length << 56;
        }
        loaded.count = termCount;
        return loaded;
    }

    static synchronized void forgetAll() {
        CACHE.clear();
        cachedBytes = 0;
    }

    static synchronized Dictionary cached(String key) {
        return CACHE.get(key);
    }

    private static synchronized void remember(String key, Dictionary dictionary) {
        if (CACHE.putIfAbsent(key, dictionary) == null) {
            cachedBytes += dictionary.size();
        }
        for (Iterator<Dictionary> oldest = CACHE.values().iterator(); cachedBytes > CACHE_BYTES; ) {
            cachedBytes -= oldest.next().size();
            oldest.remove();
        }
    }

    long size() {
        return 256L + (slots == null ? bytes.length + 4L * ends.length : 8L * slots.length);
    }

    int byteCount() {
        return ends[count];
    }

    void add(BytesRef term) throws IOException {
        int end = ends[count];
        if (end + Math.max(term.length, 48) + SLACK > bytes.length) {
            bytes = ArrayUtil.grow(bytes, end + Math.max(term.length, 48) + SLACK);
        }
        if (!addresses) {
            System.arraycopy(term.bytes, term.offset, bytes, end, term.length);
            end += term.length;
        } else if (Arrays.equals(term.bytes, term.offset, term.offset + 12, IPV4_PREFIX, 0, 12)) {
            for (int i = 12; i < 16; i++) {
                end = writeOctet(term.bytes[term.offset + i] & 0xFF, end);
            }
            end--;
        } else {
            InetAddress address = InetAddress.getByAddress(BytesRef.deepCopyOf(term).bytes);
            byte[] text = Engine.INSTALLED.formatAddress(address).getBytes(StandardCharsets.US_ASCII);
            System.arraycopy(text, 0, bytes, end, text.length);
            end += text.length;
        }
        ends[++count] = end;
    }

    /** Replaces the ordinals in `out.byteEnds` by their terms. False if those take more than `byteLimit`. */
    boolean expand(int byteLimit, Values out) {
        long[] fetched = new long[2 * FETCHED];
        for (int from = 0; from < out.count; from += FETCHED) {
            int size = Math.min(FETCHED, out.count - from);
            long room = out.byteEnds[from] + (slots == null ? fetchPlaces(out.byteEnds, from, size, fetched) : SLACK * size);
            if (room > byteLimit) {
                return false;
            }
            out.bytes = ArrayUtil.grow(out.bytes, (int) room + SLACK);
            if (slots == null) {
                copyTerms(fetched, size, out.bytes, out.byteEnds, from);
            } else if (count <= FEW_TERMS) {
                copyFewSlots(size, out.bytes, out.byteEnds, from);
            } else {
                copySlots(fetched, size, out.bytes, out.byteEnds, from);
            }
        }
        return true;
    }

    /** Each term's start and length, and its first word. Returns the sum of the lengths. */
    private long fetchPlaces(int[] ordinals, int from, int size, long[] fetched) {
        long total = 0;
        for (int i = 0; i < size; i++) {
            int ordinal = ordinals[from + 1 + i];
            int length = ends[ordinal + 1] - ends[ordinal];
            fetched[2 * i] = (long) ends[ordinal] << 32 | length;
            total += length;
        }
        for (int i = 0; i < size; i++) {
            fetched[2 * i + 1] = (long) VH_LE_LONG.get(bytes, (int) (fetched[2 * i] >>> 32));
        }
        return total;
    }

    private void copyTerms(long[] fetched, int size, byte[] target, int[] targetEnds, int from) {
        int end = targetEnds[from];
        for (int i = 0; i < size; i++) {
            int start = (int) (fetched[2 * i] >>> 32);
            int length = (int) fetched[2 * i];
            if (length <= SLACK) {
                // Two words cost less than a call to arraycopy.
                VH_LE_LONG.set(target, end, fetched[2 * i + 1]);
                VH_LE_LONG.set(target, end + 8, (long) VH_LE_LONG.get(bytes, start + 8));
            } else {
                System.arraycopy(bytes, start, target, end, length);
            }
            end += length;
            targetEnds[from + 1 + i] = end;
        }
    }

    private void copySlots(long[] fetched, int size, byte[] target, int[] targetEnds, int from) {
        for (int i = 0; i < size; i++) {
            int ordinal = targetEnds[from + 1 + i];
            fetched[2 * i] = slots[2 * ordinal];
            fetched[2 * i + 1] = slots[2 * ordinal + 1];
        }
        int end = targetEnds[from];
        for (int i = 0; i < size; i++) {
            VH_LE_LONG.set(target, end, fetched[2 * i]);
            VH_LE_LONG.set(target, end + 8, fetched[2 * i + 1]);
            end += (int) (fetched[2 * i + 1] >>> 56);
            targetEnds[from + 1 + i] = end;
        }
    }

    private void copyFewSlots(int size, byte[] target, int[] targetEnds, int from) {
        long[] words = slots;
        int end = targetEnds[from];
        for (int i = from + 1; i <= from + size; i++) {
            int ordinal = targetEnds[i];
            long second = words[2 * ordinal + 1];
            VH_LE_LONG.set(target, end, words[2 * ordinal]);
            VH_LE_LONG.set(target, end + 8, second);
            end += (int) (second >>> 56);
            targetEnds[i] = end;
        }
    }

    private int writeOctet(int octet, int start) {
        int end = start;
        if (octet >= 100) {
            bytes[end++] = (byte) ('0' + octet / 100);
        }
        if (octet >= 10) {
            bytes[end++] = (byte) ('0' + octet / 10 % 10);
        }
        bytes[end++] = (byte) ('0' + octet % 10);
        bytes[end++] = '.';
        return end;
    }
}
