package shardflight;

import static shardflight.Bytes.VH_LE_LONG;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Map;

/** The wanted members of one object, and how the last documents spelled its keys: the next most often does the same. */
final class MemberNames {
    static final int UNWANTED = -1;
    /** No document should have a value in it. */
    static final int WATCHED = -2;
    private static final int REMEMBERED = 64;
    private static final int WORDS = 3;
    private static final int LONGEST = WORDS * Long.BYTES;

    /** By hash. */
    private final byte[][] names;
    private final int[] members;
    /** By a key's place in the object: its text from the quote to the colon. */
    private final long[] words = new long[REMEMBERED * WORDS];
    private final long[] masks = new long[REMEMBERED * WORDS];
    private final int[] lengths = new int[REMEMBERED];
    private final int[] lastMembers = new int[REMEMBERED];

    MemberNames(Map<String, Integer> wanted) {
        names = new byte[Integer.highestOneBit(wanted.size()) * 8][];
        members = new int[names.length];
        wanted.forEach((name, member) -> {
            byte[] bytes = name.getBytes(StandardCharsets.UTF_8);
            int slot = slotOf(bytes, 0, bytes.length);
            names[slot] = bytes;
            members[slot] = member;
        });
    }

    int member(byte[] json, int start, int end) {
        int slot = slotOf(json, start, end);
        return names[slot] == null ? UNWANTED : members[slot];
    }

    /** The length of the object's `nth` key, which begins at `at`, if it is the remembered one; else zero. */
    int recognise(int nth, byte[] json, int at) {
        if (nth >= REMEMBERED || at + LONGEST > json.length) {
            return 0;
        }
        long differing = 0;
        for (int i = 0; i < WORDS; i++) {
            differing |= ((long) VH_LE_LONG.get(json, at + i * Long.BYTES) ^ words[nth * WORDS + i]) & masks[nth * WORDS + i];
        }
        return differing == 0 ? lengths[nth] : 0;
    }

    int lastMember(int nth) {
        return lastMembers[nth];
    }

    void remember(int nth, byte[] json, int at, int length, int member) {
        if (nth >= REMEMBERED || length > LONGEST || at + LONGEST > json.length) {
            return;
        }
        for (int i = 0; i < WORDS; i++) {
            int left = Math.max(0, length - i * Long.BYTES);
            words[nth * WORDS + i] = (long) VH_LE_LONG.get(json, at + i * Long.BYTES);
            masks[nth * WORDS + i] = left >= Long.BYTES ? -1 : (1L << left * Byte.SIZE) - 1;
        }
        lengths[nth] = length;
        lastMembers[nth] = member;
    }

    /** The name's own, or the free one that it would take. */
    private int slotOf(byte[] text, int start, int end) {
        int hash = 0;
        for (int at = start; at < end; at++) {
            hash = hash * 31 + text[at];
        }
        int slot = hash & (names.length - 1);
        while (names[slot] != null && !Arrays.equals(names[slot], 0, names[slot].length, text, start, end)) {
            slot = (slot + 1) & (names.length - 1);
        }
        return slot;
    }
}
