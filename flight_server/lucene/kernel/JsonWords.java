package shardflight;

import static shardflight.Bytes.VH_LE_LONG;

/** Finds the ends of JSON's strings and numbers, eight bytes at a time. */
final class JsonWords {
    private static final long ONES = 0x0101010101010101L;

    private JsonWords() {}

    /** Just past the closing quote, or the document's end. `from` is inside the string. */
    static int endOfString(byte[] json, int from) {
        int at = from;
        while (at < json.length) {
            if (at + Long.BYTES <= json.length) {
                long word = (long) VH_LE_LONG.get(json, at);
                long marks = zeroBytes(word ^ (ONES * '"')) | zeroBytes(word ^ (ONES * '\\'));
                at += Long.numberOfTrailingZeros(marks) >>> 3;
                if (marks == 0) {
                    continue;
                }
            }
            if (json[at] == '"') {
                return at + 1;
            }
            at += json[at] == '\\' ? 2 : 1;
        }
        return json.length;
    }

    /** Some place from `from` on, before which there are only digits and points. Most often it is the last such. */
    static int pastDigits(byte[] json, int from) {
        int at = from;
        while (at + Long.BYTES <= json.length) {
            long word = (long) VH_LE_LONG.get(json, at);
            long marks = bytesAbove(word ^ (ONES * '0'), 9) & bytesAbove(word ^ (ONES * '.'), 0);
            at += Long.numberOfTrailingZeros(marks) >>> 3;
            if (marks != 0) {
                break;
            }
        }
        return at;
    }

    /** The high bit of each byte that is greater than `most`. */
    private static long bytesAbove(long word, int most) {
        return ((word & ONES * 0x7F) + ONES * (0x7F - most) | word) & (ONES << 7);
    }

    /** Its lowest set bit lies in the word's first zero byte. */
    private static long zeroBytes(long word) {
        return (word - ONES) & ~word & (ONES << 7);
    }
}
