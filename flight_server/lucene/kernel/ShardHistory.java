package shardflight;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import org.apache.lucene.codecs.StoredFieldsReader;
import org.apache.lucene.document.LongPoint;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.DocValues;
import org.apache.lucene.index.FilterDirectoryReader;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.LeafReaderContext;
import org.apache.lucene.index.NumericDocValues;
import org.apache.lucene.index.PointValues;
import org.apache.lucene.index.PostingsEnum;
import org.apache.lucene.index.Terms;
import org.apache.lucene.index.TermsEnum;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.ScoreMode;
import org.apache.lucene.search.Scorer;
import org.apache.lucene.search.Weight;
import org.apache.lucene.util.BytesRef;
import org.apache.lucene.util.BytesRefHash;
import org.apache.lucene.util.FixedBitSet;

/** The operations that a commit still holds after a sequence number, with those that it hides from searches. */
public final class ShardHistory {
    private static final int END = DocIdSetIterator.NO_MORE_DOCS;

    /** Some deleted documents. Each has the _seq_no of a tombstone, and that of the live document with its id or -1. */
    public record Deletes(byte[] ids, int[] offsets, long[] seqNos, long[] successors) {}

    private final ShardCommit commit;
    /** Also has the segments without a live document, which the commit's own reader leaves out. */
    private final DirectoryReader whole;
    private final long after;
    private final BytesRefHash given = new BytesRefHash();
    private final TermsEnum[] liveIds;
    private final long[] highestSeqNos;
    private int segment = -1;
    private DocIdSetIterator tombstones = DocIdSetIterator.empty();
    private NumericDocValues tombstoneSeqNos;
    private StoredFieldsReader stored;
    private PostingsEnum postings;

    public ShardHistory(ShardCommit commit, long after) throws IOException {
        this.commit = commit;
        this.after = after;
        commit.directory.noticeChanges();
        whole = ((FilterDirectoryReader) commit.reader).getDelegate();
        liveIds = new TermsEnum[commit.segmentCount()];
        highestSeqNos = new long[liveIds.length];
        for (int number = 0; number < liveIds.length; number++) {
            PointValues points = commit.leaf(number).getPointValues(ShardCommit.SEQ_NO);
            highestSeqNos[number] = points == null ? Long.MAX_VALUE : LongPoint.decodeDimension(points.getMaxPackedValue(), 0);
        }
    }

    /** Whether no merge has dropped an operation up to this one. A nested child has the number of its root. */
    public boolean isWholeUpTo(long last) throws IOException {
        if (last <= after || last - after > whole.maxDoc()) {
            return last <= after;
        }
        FixedBitSet found = new FixedBitSet((int) (last - after));
        IndexSearcher searcher = new IndexSearcher(whole);
        searcher.setQueryCache(null);
        Query range = SeqNos.between(whole, after + 1, last);
        Weight weight = searcher.createWeight(searcher.rewrite(range), ScoreMode.COMPLETE_NO_SCORES, 1f);
        for (LeafReaderContext leaf : whole.leaves()) {
            Cancellation.check();
            Scorer scorer = weight.scorer(leaf);
            DocIdSetIterator documents = scorer == null ? DocIdSetIterator.empty() : scorer.iterator();
            NumericDocValues seqNos = DocValues.getNumeric(leaf.reader(), ShardCommit.SEQ_NO);
            while (documents.nextDoc() != END) {
                if (seqNos.advanceExact(documents.docID())) {
                    found.set((int) (seqNos.longValue() - after - 1));
                }
            }
        }
        return found.cardinality() == found.length();
    }

    /** Returns up to `most` further ids that have a tombstone, none of them twice, and no id at the end. */
    public Deletes nextDeletes(int most) throws IOException {
        ByteArrayOutputStream ids = new ByteArrayOutputStream();
        int[] offsets = new int[most + 1];
        long[] seqNos = new long[most];
        long[] successors = new long[most];
        int size = 0;
        while (size < most && nextTombstone()) {
            // A merge drops the postings of a tombstone's id. One that stands for a failed write has no id at all.
            BytesRef id = StoredReader.storedId(stored, tombstones.docID());
            if (id != null && given.add(id) >= 0) {
                ids.writeBytes(Engine.INSTALLED.decodeId(BytesRef.deepCopyOf(id).bytes).getBytes(StandardCharsets.UTF_8));
                seqNos[size] = tombstoneSeqNos.longValue();
                successors[size] = successor(id, seqNos[size]);
                offsets[++size] = ids.size();
            }
        }
        return new Deletes(ids.toByteArray(), Arrays.copyOf(offsets, size + 1), Arrays.copyOf(seqNos, size), Arrays.copyOf(successors, size));
    }

    private boolean nextTombstone() throws IOException {
        List<LeafReaderContext> leaves = whole.leaves();
        while (segment < leaves.size()) {
            while (tombstones.nextDoc() != END) {
                if (tombstoneSeqNos.advanceExact(tombstones.docID()) && tombstoneSeqNos.longValue() > after) {
                    if (stored == null) {
                        // This kind keeps its last block decompressed.
                        stored = ShardCommit.segmentOf(leaves.get(segment).reader()).getFieldsReader().getMergeInstance();
                    }
                    return true;
                }
            }
            Cancellation.check();
            if (++segment < leaves.size()) {
                LeafReader leaf = leaves.get(segment).reader();
                tombstones = DocValues.getNumeric(leaf, "_tombstone");
                tombstoneSeqNos = DocValues.getNumeric(leaf, ShardCommit.SEQ_NO);
                stored = null;
            }
        }
        return false;
    }

    /** A live document is the last operation on its id, so only a segment with a later one can have it. */
    private long successor(BytesRef id, long deletedAt) throws IOException {
        for (int number = 0; number < liveIds.length; number++) {
            if (highestSeqNos[number] <= deletedAt) {
                continue;
            }
            if (liveIds[number] == null) {
                Terms terms = commit.leaf(number).terms("_id");
                liveIds[number] = terms == null ? TermsEnum.EMPTY : terms.iterator();
            }
            if (liveIds[number].seekExact(id)) {
                FixedBitSet live = commit.rows(number);
                postings = liveIds[number].postings(postings, PostingsEnum.NONE);
                while (postings.nextDoc() != END) {
                    if (live.get(postings.docID())) {
                        return commit.seqNoOf(commit.docBase(number) + postings.docID());
                    }
                }
            }
        }
        return -1;
    }
}
