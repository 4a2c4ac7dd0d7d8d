package shardflight;

import java.io.IOException;
import org.apache.lucene.index.DocValues;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.SortedSetDocValues;
import org.apache.lucene.util.ArrayUtil;
import org.apache.lucene.util.BytesRef;
import org.apache.lucene.util.BytesRefHash;

/** A key of keywords or addresses. It goes by ordinals, and looks at each term once a segment. */
final class TermKey implements GroupKey {
    /** So many of the longest terms that Lucene allows take 8 MiB. */
    private static final int TERMS_AT_ONCE = 256;

    private final String field;
    private final boolean addresses;
    private final Values values = new Values();
    private Values terms = new Values();
    private BytesRefHash known = new BytesRefHash();
    private long bytes;
    private TermReader reader;
    /** 0 for an ordinal that has not come yet. */
    private int[] idOfOrdinal;
    private int[] unseen = new int[0];

    TermKey(String field, boolean addresses) {
        this.field = field;
        this.addresses = addresses;
    }

    @Override
    public boolean canRead(LeafReader leaf) throws IOException {
        SortedSetDocValues own = DocValues.getSortedSet(leaf, field);
        return DocValues.unwrapSingleton(own) != null && Dictionary.fits(own);
    }

    @Override
    public void open(LeafReader leaf) throws IOException {
        reader = new TermReader(leaf, ShardCommit.segmentId(leaf), field, addresses);
        idOfOrdinal = null;
    }

    @Override
    public void read(int[] docs, int rows, int[] ids) throws IOException {
        reader.readSingleOrdinals(docs, rows, values);
        long[] ordinals = values.numbers;
        int[] table = idOfOrdinal = idOfOrdinal == null ? new int[reader.termCount()] : idOfOrdinal;
        int count = values.count;
        int least = 1;
        for (int i = 0; i < count; i++) {
            least = Math.min(least, ids[i] = table[(int) ordinals[i]]);
        }
        if (least == 0) {
            learn(ordinals, count);
            for (int i = 0; i < count; i++) {
                ids[i] = table[(int) ordinals[i]];
            }
        }
        values.spread(ids, rows);
    }

    private void learn(long[] ordinals, int count) throws IOException {
        unseen = ArrayUtil.grow(unseen, count);
        int found = 0;
        for (int i = 0; i < count; i++) {
            int ordinal = (int) ordinals[i];
            if (idOfOrdinal[ordinal] == 0) {
                idOfOrdinal[ordinal] = -1;
                unseen[found++] = ordinal;
            }
        }
        BytesRef term = new BytesRef();
        for (int from = 0; from < found; from += TERMS_AT_ONCE) {
            int size = Math.min(TERMS_AT_ONCE, found - from);
            reader.readTerms(unseen, from, size, terms);
            term.bytes = terms.bytes;
            for (int i = 0; i < size; i++) {
                term.offset = terms.byteEnds[i];
                term.length = terms.byteEnds[i + 1] - term.offset;
                int id = known.add(term);
                bytes += id < 0 ? 0 : term.length;
                idOfOrdinal[unseen[from + i]] = id < 0 ? -id : id + 1;
            }
        }
    }

    @Override
    public int count() {
        return known.size() + 1;
    }

    @Override
    public long byteCount() {
        return bytes;
    }

    @Override
    public void write(int[] ids, int rows, Values out) {
        out.reset(rows, false);
        BytesRef term = new BytesRef();
        for (int row = 0; row < rows; row++) {
            if (ids[row] != 0) {
                known.get(ids[row] - 1, term);
                out.addBytes(term.bytes, term.offset, term.length);
            }
            out.endRow(row);
        }
    }

    @Override
    public void clear() {
        known = new BytesRefHash();
        bytes = 0;
        idOfOrdinal = null;
        terms = new Values();
    }
}
