package shardflight;

import java.io.IOException;
import java.util.Arrays;
import org.apache.lucene.index.DocValues;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.SortedSetDocValues;
import org.apache.lucene.util.BytesRef;

/** A key of keywords or addresses, which goes by ordinals. */
final class TermKey implements GroupKey {
    private final ShardCommit commit;
    private final String field;
    private final boolean addresses;
    private final Values ordinals = new Values();
    private final BytesRef holder = new BytesRef();
    private TermReader reader;
    private String segment;
    private ShardTerms terms;
    /** Ids are in the order of this read's rows, whatever earlier reads have taught `terms`. */
    private int[] idOfNumber = new int[0];
    private int[] numberOfId = new int[0];
    private int count = 1;
    private long bytes;

    TermKey(ShardCommit commit, String field, boolean addresses) {
        this.commit = commit;
        this.field = field;
        this.addresses = addresses;
    }

    @Override
    public boolean canRead(LeafReader leaf) throws IOException {
        SortedSetDocValues own = DocValues.getSortedSet(leaf, field);
        return own.getValueCount() == 0 || DocValues.unwrapSingleton(own) != null && Dictionary.fits(own);
    }

    @Override
    public void open(LeafReader leaf) throws IOException {
        segment = ShardCommit.segmentId(leaf);
        reader = new TermReader(leaf, segment, field, addresses);
    }

    @Override
    public boolean read(int[] docs, int rows, int[] ids) throws IOException {
        if (terms == null) {
            terms = ShardTerms.borrow(commit.userData("history_uuid") + "/" + addresses + "/" + field, commit.segmentIds());
        }
        reader.readSingleOrdinals(docs, rows, ordinals);
        terms.number(segment, reader, ordinals.numbers, ordinals.count, ids);
        if (idOfNumber.length <= terms.count()) {
            idOfNumber = Arrays.copyOf(idOfNumber, Math.max(terms.count() + 1, 2 * idOfNumber.length));
            numberOfId = Arrays.copyOf(numberOfId, idOfNumber.length);
        }
        int[] known = idOfNumber;
        for (int i = 0, size = ordinals.count; i < size; i++) {
            int id = known[ids[i]];
            ids[i] = id == 0 ? add(ids[i]) : id;
        }
        return ordinals.spread(ids, rows);
    }

    private int add(int number) {
        bytes += terms.term(number, holder).length;
        numberOfId[count] = number;
        return idOfNumber[number] = count++;
    }

    @Override
    public int count() {
        return count;
    }

    @Override
    public long byteCount() {
        return bytes;
    }

    @Override
    public void write(Values out) {
        out.reset(count - 1, false);
        out.byteEnds = new int[count + 1];
        out.bytes = new byte[Math.toIntExact(bytes + Dictionary.SLACK)];
        for (int id = 1; id < count; id++) {
            BytesRef term = terms.term(numberOfId[id], holder);
            out.addBytes(term.bytes, term.offset, term.length);
        }
    }

    @Override
    public void clear() {
        if (terms != null) {
            terms.giveBack();
        }
        terms = null;
        idOfNumber = numberOfId = new int[0];
        count = 1;
        bytes = 0;
    }
}
