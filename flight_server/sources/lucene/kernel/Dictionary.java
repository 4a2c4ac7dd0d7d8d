package shardflight;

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
import org.opensearch.common.network.InetAddresses;

/** Terms decompressed side by side, since looking one up in Lucene decompresses a block of 64. */
final class Dictionary {
    /** Copying moves whole words, so both sides keep this many spare bytes. */
    static final int SLACK = 16;
    static final long CACHE_BYTES = Runtime.getRuntime().maxMemory() / 4;
    private static final int SAMPLED_TERMS = 16;
    private static final byte[] IPV4_PREFIX = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1, -1};
    // Segments never change, so an entry cannot go stale.
    private static final LinkedHashMap<String, Dictionary> CACHE = new LinkedHashMap<>(64, 0.75f, true);
    private static long cachedBytes;

    int[] ends;
    byte[] bytes = new byte[64];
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
        for (int i = 0; i < SAMPLED_TERMS && terms > 1024; i++) {
            sampledBytes += values.lookupOrd(terms * i / SAMPLED_TERMS).length;
        }
        return terms * (8 + sampledBytes / SAMPLED_TERMS) < CACHE_BYTES / 4;
    }

    /** Every term, or null if they are too large to keep. */
    static Dictionary load(String key, TermsEnum terms, long termCount, boolean addresses) throws IOException {
        long limit = CACHE_BYTES / 4;
        if (termCount * 8 > limit) {
            return null;
        }
        Dictionary loaded = new Dictionary((int) termCount, addresses);
        for (BytesRef term = terms.next(); term != null; term = terms.next()) {
            loaded.add(term);
            if (loaded.size() > limit) {
                return null;
            }
        }
        remember(key, loaded);
        return loaded;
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
        return 256L + bytes.length + 4L * ends.length;
    }

    int byteCount() {
        return ends[count];
    }

    void add(BytesRef term) throws IOException {
        int end = ends[count];
        bytes = ArrayUtil.grow(bytes, end + Math.max(term.length, 48) + SLACK);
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
            byte[] text = InetAddresses.toAddrString(address).getBytes(StandardCharsets.US_ASCII);
            System.arraycopy(text, 0, bytes, end, text.length);
            end += text.length;
        }
        ends[++count] = end;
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
