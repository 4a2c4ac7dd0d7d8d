package shardflight;

import static shardflight.Bytes.VH_LE_LONG;

/** Finds the ends of JSON's strings, eight bytes at a time. */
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

    /** Its lowest set bit lies in the word's first zero byte. */
    private static long zeroBytes(long word) {
        return (word - ONES) & ~word & (ONES << 7);
    }
}
