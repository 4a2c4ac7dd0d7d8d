package shardflight;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * Takes the wanted top-level members out of a JSON document, as text with no spaces, so that the converter never
 * sees the rest. It converts nothing, and leaves a document alone where a key or a comment needs more than copying.
 */
final class MemberPicker {
    private static final VarHandle WORD = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
    private static final long ONES = 0x0101010101010101L;
    private static final int ODD = -1;

    private final byte[][] names;
    /** By hash: the number of a name plus one. */
    private final int[] slots;
    /** Of the current document: for each wanted member its name's number, start, end, and whether it has spaces. */
    private int[] found = new int[64];
    private int foundLength;
    private boolean spaced;

    MemberPicker(String[] wanted) {
        names = new byte[wanted.length][];
        slots = new int[Integer.highestOneBit(wanted.length) * 8];
        for (int i = 0; i < wanted.length; i++) {
            names[i] = wanted[i].getBytes(StandardCharsets.UTF_8);
            int hash = 0;
            for (byte each : names[i]) {
                hash = hash * 31 + each;
            }
            while (slots[hash & (slots.length - 1)] != 0) {
                hash++;
            }
            slots[hash & (slots.length - 1)] = i + 1;
        }
    }

    /** Each name fills two columns: its texts, and the row of each. */
    int columnCount() {
        return 2 * names.length;
    }

    /** Returns how many bytes were taken, or a negative number if the document was left alone. */
    int pick(byte[] json, int row, Values[] out, int firstColumn) {
        if (!locate(json)) {
            return ODD;
        }
        int taken = 0;
        for (int i = 0; i < foundLength; i += 4) {
            Values texts = out[firstColumn + 2 * found[i]];
            int length = found[i + 2] - found[i + 1];
            if (found[i + 3] == 0) {
                texts.addBytes(json, found[i + 1], length);
            } else {
                addWithoutSpaces(json, found[i + 1], found[i + 2], texts);
            }
            out[firstColumn + 2 * found[i] + 1].addNumber(row);
            taken += length + 12;
        }
        return taken;
    }

    private boolean locate(byte[] json) {
        foundLength = 0;
        int at = skipSpaces(json, 0);
        if (at == json.length || json[at] != '{') {
            return false;
        }
        do {
            at = skipSpaces(json, at + 1);
            if (at == json.length || json[at] != '"') {
                return at < json.length && json[at] == '}';
            }
            int start = ++at;
            int hash = 0;
            for (; at < json.length && json[at] != '"' && json[at] != '.' && json[at] != '\\'; at++) {
                hash = hash * 31 + json[at];
            }
            int name = lookUp(json, start, at, hash);
            if (at == json.length || json[at] == '\\' || (json[at] == '.' && name >= 0)) {
                return false;
            }
            at = skipSpaces(json, json[at] == '"' ? at + 1 : endOfString(json, at));
            if (at == json.length || json[at] != ':') {
                return false;
            }
            start = skipSpaces(json, at + 1);
            at = endOfValue(json, start);
            if (at == ODD) {
                return false;
            }
            if (name >= 0) {
                note(name, start, at);
            }
            at = skipSpaces(json, at);
        } while (at < json.length && json[at] == ',');
        return at < json.length && json[at] == '}';
    }

    private int lookUp(byte[] json, int start, int end, int hash) {
        for (int slot = hash; slots[slot & (slots.length - 1)] != 0; slot++) {
            int number = slots[slot & (slots.length - 1)] - 1;
            if (Arrays.equals(names[number], 0, names[number].length, json, start, end)) {
                return number;
            }
        }
        return -1;
    }

    private void note(int name, int start, int end) {
        if (foundLength == found.length) {
            found = Arrays.copyOf(found, 2 * foundLength);
        }
        found[foundLength++] = name;
        found[foundLength++] = start;
        found[foundLength++] = end;
        found[foundLength++] = spaced ? 1 : 0;
    }

    private int endOfValue(byte[] json, int start) {
        spaced = false;
        if (start < json.length && json[start] == '"') {
            return endOfString(json, start + 1);
        }
        int depth = 0;
        for (int at = start; at < json.length; at++) {
            byte letter = json[at];
            if (letter == '"') {
                at = endOfString(json, at + 1) - 1;
            } else if ((letter | 0x20) == '{') { // or [
                depth++;
            } else if (depth == 0 && (letter == ',' || letter == '}' || isSpace(letter))) {
                return at > start ? at : ODD;
            } else if ((letter | 0x20) == '}') { // or ]
                if (--depth == 0) {
                    return at + 1;
                }
            } else if (letter == '/') {
                return ODD;
            } else {
                spaced |= isSpace(letter);
            }
        }
        return ODD;
    }

    /** Just past the closing quote, or the document's end. `from` is inside the string. */
    private static int endOfString(byte[] json, int from) {
        int at = from;
        while (at < json.length) {
            if (at + Long.BYTES <= json.length) {
                long word = (long) WORD.get(json, at);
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

    private static void addWithoutSpaces(byte[] json, int start, int end, Values texts) {
        int to = texts.reserve(end - start);
        for (int at = start; at < end; ) {
            if (json[at] == '"') {
                int length = endOfString(json, at + 1) - at;
                System.arraycopy(json, at, texts.bytes, to, length);
                at += length;
                to += length;
            } else {
                texts.bytes[to] = json[at];
                to += isSpace(json[at++]) ? 0 : 1;
            }
        }
        texts.byteEnds[texts.count] = to;
    }

    private static int skipSpaces(byte[] json, int from) {
        int at = from;
        while (at < json.length && isSpace(json[at])) {
            at++;
        }
        return at;
    }

    private static boolean isSpace(byte letter) {
        return letter <= ' ' && letter > 0;
    }
}
