package shardflight;

import static shardflight.Bytes.VH_LE_LONG;
import static shardflight.Bytes.VH_LE_SHORT;

import java.io.IOException;
import org.apache.lucene.store.DataInput;

/**
 * Decodes one LZ4 block, no further than it is asked to, after whatever the window already holds. JSON's runs are a
 * few bytes long, so they are moved as whole words, which overshoot into spare room.
 */
final class Lz4Window {
    private static final int SLACK = 32;
    private static final int GOES_ON = 15;
    private static final int SHORTEST_MATCH = 4;

    private byte[] bytes = new byte[0];
    private int written;
    private int end;
    private byte[] packed = new byte[0];
    private int read;
    private int packedEnd;

    byte[] bytes() {
        return bytes;
    }

    /** Where the open block ends, once it is all decoded. */
    int end() {
        return end;
    }

    /** What the window held is lost. */
    void makeRoom(int size) {
        bytes = Bytes.growNoCopy(bytes, size + SLACK);
    }

    void open(DataInput file, int packedSize, int from, int to) throws IOException {
        if (packedSize < 1 || packedSize > 2 * (to - from) + SLACK) {
            throw damaged();
        }
        packed = Bytes.growNoCopy(packed, packedSize + SLACK);
        file.readBytes(packed, 0, packedSize);
        read = 0;
        packedEnd = packedSize;
        written = from;
        end = to;
    }

    void decodeUpTo(int wanted) throws IOException {
        byte[] source = packed;
        byte[] target = bytes;
        int from = read;
        int to = written;
        int last = end;
        while (to < wanted) {
            int token = source[from++] & 0xFF;
            int literals = token >>> 4;
            if (literals < GOES_ON) {
                VH_LE_LONG.set(target, to, (long) VH_LE_LONG.get(source, from));
                VH_LE_LONG.set(target, to + 8, (long) VH_LE_LONG.get(source, from + 8));
            } else {
                int more;
                do {
                    more = source[from++] & 0xFF;
                    literals += more;
                } while (more == 0xFF);
                System.arraycopy(source, from, target, to, literals);
            }
            from += literals;
            to += literals;
            if (to >= last) {
                break;
            }
            int distance = (short) VH_LE_SHORT.get(source, from) & 0xFFFF;
            from += 2;
            int length = token & GOES_ON;
            if (length == GOES_ON) {
                int more;
                do {
                    more = source[from++] & 0xFF;
                    length += more;
                } while (more == 0xFF);
            }
            length += SHORTEST_MATCH;
            int match = to - distance;
            if (length <= SLACK && distance >= Long.BYTES) {
                VH_LE_LONG.set(target, to, (long) VH_LE_LONG.get(target, match));
                VH_LE_LONG.set(target, to + 8, (long) VH_LE_LONG.get(target, match + 8));
                VH_LE_LONG.set(target, to + 16, (long) VH_LE_LONG.get(target, match + 16));
                VH_LE_LONG.set(target, to + 24, (long) VH_LE_LONG.get(target, match + 24));
            } else {
                repeat(target, match, to, length);
            }
            to += length;
        }
        read = from;
        written = to;
        if (to > last || from > packedEnd || (to == last && last > 0 && from != packedEnd)) {
            throw damaged();
        }
    }

    /** A match may overlap what it writes, and then repeats itself. */
    private static void repeat(byte[] target, int match, int to, int length) throws IOException {
        if (match == to) {
            throw damaged();
        }
        for (int done = 0; done < length; ) {
            int taken = Math.min(length - done, to + done - match);
            System.arraycopy(target, match, target, to + done, taken);
            done += taken;
        }
    }

    private static IOException damaged() {
        return new IOException("a block of stored fields is damaged");
    }
}
