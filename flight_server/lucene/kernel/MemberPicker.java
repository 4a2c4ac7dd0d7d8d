package shardflight;

import static shardflight.JsonWords.endOfString;
import static shardflight.JsonWords.pastDigits;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/**
 * Takes the wanted members out of a JSON document, as text with no spaces, so that the converter never sees the rest.
 * It goes into objects but not into arrays, converts nothing, and leaves a document alone where a key or a comment
 * needs more than copying, or where it holds a value that the plan did not expect.
 */
final class MemberPicker {
    private static final int ODD = -1;
    private static final byte[] EMPTIED = {'{', '}'};
    private static final int PLAIN = 0;
    private static final int SPACED = 1;
    private static final int OPENED = 2;

    private final MemberNames top;
    private final boolean closed;
    /** For each member, those wanted inside it, or null. */
    private final MemberNames[] inside;
    /** For each member, the last document that had it. */
    private final long[] seenIn;
    private long document;
    /** Of the current document: for each wanted member its number, start, end, and form. */
    private int[] found = new int[64];
    private int foundLength;
    /** Of the last key and value that were read. */
    private int member;
    private boolean spaced;

    /** The paths are dotted, and each object comes before its members. If `closed`, no other member is expected. */
    MemberPicker(String[] paths, String[] watched, boolean closed) {
        this.closed = closed;
        Map<String, Map<String, Integer>> byObject = new HashMap<>();
        for (int i = 0; i < paths.length + watched.length; i++) {
            String path = i < paths.length ? paths[i] : watched[i - paths.length];
            int name = path.lastIndexOf('.') + 1;
            byObject.computeIfAbsent(path.substring(0, name), object -> new HashMap<>())
                    .put(path.substring(name), i < paths.length ? i : MemberNames.WATCHED);
        }
        top = new MemberNames(byObject.get(""));
        inside = new MemberNames[paths.length];
        for (int i = 0; i < paths.length; i++) {
            Map<String, Integer> members = byObject.get(paths[i] + ".");
            inside[i] = members == null ? null : new MemberNames(members);
        }
        seenIn = new long[paths.length];
    }

    /** Each member fills two columns: its texts, and the row of each. */
    int columnCount() {
        return 2 * inside.length;
    }

    /** Returns how many bytes were taken, or a negative number if the document was left alone. */
    int pick(byte[] json, int row, Values[] out, int firstColumn) {
        document++;
        foundLength = 0;
        int start = skipSpaces(json, 0);
        if (start == json.length || json[start] != '{' || locate(top, json, start) == ODD) {
            return ODD;
        }
        int taken = 0;
        for (int i = 0; i < foundLength; i += 4) {
            Values texts = out[firstColumn + 2 * found[i]];
            int length = found[i + 2] - found[i + 1];
            switch (found[i + 3]) {
                case PLAIN -> texts.addBytes(json, found[i + 1], length);
                case SPACED -> addWithoutSpaces(json, found[i + 1], found[i + 2], texts);
                default -> texts.addBytes(EMPTIED, 0, EMPTIED.length);
            }
            out[firstColumn + 2 * found[i] + 1].addNumber(row);
            taken += length + 12;
        }
        return taken;
    }

    /** Notes the wanted members of the object that begins at `brace`, and returns the place just past it. */
    private int locate(MemberNames names, byte[] json, int brace) {
        int at = brace;
        int nth = 0;
        do {
            int known = names.recognise(nth, json, ++at);
            if (known == 0) {
                at = skipSpaces(json, at);
                if (at == json.length || json[at] != '"') {
                    break;
                }
                known = names.recognise(nth, json, at);
            }
            member = known > 0 ? names.lastMember(nth) : member;
            at = known > 0 ? at + known : readKey(names, nth, json, at);
            at = at == ODD ? ODD : readValue(member, json, skipSpaces(json, at));
            if (at == ODD) {
                return ODD;
            }
            at = skipSpaces(json, at);
            nth++;
        } while (at < json.length && json[at] == ',');
        return at < json.length && json[at] == '}' ? at + 1 : ODD;
    }

    /** Sets `member`, and returns the place just past the colon. */
    private int readKey(MemberNames names, int nth, byte[] json, int quote) {
        int at = quote + 1;
        while (at < json.length && json[at] != '"' && json[at] != '.' && json[at] != '\\') {
            at++;
        }
        member = names.member(json, quote + 1, at);
        if (at == json.length || json[at] == '\\' || (json[at] == '.' && member != MemberNames.UNWANTED)) {
            return ODD;
        }
        at = skipSpaces(json, json[at] == '"' ? at + 1 : endOfString(json, at));
        if (at == json.length || json[at] != ':') {
            return ODD;
        }
        names.remember(nth, json, quote, at + 1 - quote, member);
        return at + 1;
    }

    private int readValue(int of, byte[] json, int start) {
        if (of < 0) {
            int end = endOfValue(json, start);
            boolean expected = of == MemberNames.UNWANTED && !closed;
            return expected || end == ODD || json[start] == 'n' ? end : ODD;
        }
        if (inside[of] != null) {
            // Picked members tell only their row, which must therefore have one such value.
            if (seenIn[of] == document) {
                return ODD;
            }
            seenIn[of] = document;
            if (start < json.length && json[start] == '{') {
                note(of, start, start, OPENED);
                return locate(inside[of], json, start);
            }
        }
        int end = endOfValue(json, start);
        note(of, start, end, spaced ? SPACED : PLAIN);
        return end;
    }

    private void note(int of, int start, int end, int form) {
        if (foundLength == found.length) {
            found = Arrays.copyOf(found, 2 * foundLength);
        }
        found[foundLength++] = of;
        found[foundLength++] = start;
        found[foundLength++] = end;
        found[foundLength++] = form;
    }

    private int endOfValue(byte[] json, int start) {
        spaced = false;
        if (start < json.length && json[start] == '"') {
            return endOfString(json, start + 1);
        }
        int depth = 0;
        for (int at = pastDigits(json, start); at < json.length; at++) {
            byte letter = json[at];
            if (letter == ',' && depth == 0) {
                return at > start ? at : ODD;
            }
            if (letter > '/' && letter <= ':' || letter == '-') {
                at = pastDigits(json, at + 1) - 1;
            } else if (letter >= 'a' && letter <= 'z') {
                continue;
            } else if (letter == '"') {
                at = endOfString(json, at + 1) - 1;
            } else if ((letter | 0x20) == '{') { // or [
                depth++;
            } else if (depth == 0 && (letter == '}' || isSpace(letter))) {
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
        if (from < json.length && json[from] > ' ') {
            return from; // a loop costs more to enter than this test
        }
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
