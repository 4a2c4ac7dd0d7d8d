package shardflight;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.ExitableDirectoryReader;
import org.apache.lucene.index.LeafReaderContext;
import org.apache.lucene.search.BooleanClause.Occur;
import org.apache.lucene.search.BooleanQuery;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.search.MatchAllDocsQuery;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.ScoreMode;
import org.apache.lucene.search.Scorer;
import org.apache.lucene.search.Weight;
import org.apache.lucene.util.FixedBitSet;

/** A query for the rows of one commit. Conditions are added first; the first use fixes them. */
public final class ShardQuery {
    // About so many ids are tested in the time that it takes to open one document.
    private static final int IDS_A_DOCUMENT = 16;
    private static final int MOST_KEPT = 16;
    private static final int LONGEST_KEPT_DSL = 2048;

    final ShardCommit commit;
    private final boolean scored;
    private final List<Query> filters = new ArrayList<>();
    private StatisticsSearcher searcher;
    private Query query;
    private Weight weight;
    private SampledRows sample;
    private List<Object> key;

    public ShardQuery(ShardCommit commit, boolean scored) {
        this.commit = commit;
        this.scored = scored;
        commit.directory.noticeChanges();
    }

    /** Returns the unscored query for this DSL alone. Parsing takes long, so an earlier read's may serve. */
    public static ShardQuery of(ShardCommit commit, Engine.Model model, String index, int shard, String dsl, long now)
            throws IOException {
        List<Object> key = List.of(model, index, shard, dsl, now);
        ShardQuery found = commit.idleQueries.remove(key);
        if (found != null) {
            commit.directory.noticeChanges();
            return found;
        }
        found = new ShardQuery(commit, false);
        found.matching(model, index, shard, dsl, now);
        found.key = dsl.length() <= LONGEST_KEPT_DSL ? key : null;
        return found;
    }

    /** Ends its use. One read at a time has it, since an engine's queries may not be safe in threads. */
    void keepForReuse() {
        if (key != null) {
            if (commit.idleQueries.size() >= MOST_KEPT) {
                commit.idleQueries.clear();
            }
            commit.idleQueries.put(key, this);
        }
    }

    public void matching(Engine.Model model, String index, int shard, String dsl, long now) throws IOException {
        DirectoryReader reader = model.wrap(ExitableDirectoryReader.wrap(commit.reader, Cancellation::isRequested), index, shard);
        searcher = new StatisticsSearcher(reader);
        query = model.toQuery(searcher, index, shard, dsl, now, true);
    }

    /** Throws unless a cluster with these guards would run the query. */
    public void checkAllowed(Engine.Model model, String index, int shard, String dsl, long now, boolean allowExpensive, int maxClauses)
            throws IOException {
        Query built = model.toQuery(searcher(), index, shard, dsl, now, allowExpensive);
        built.visit(new ClauseCounter(maxClauses, Integer.MAX_VALUE));
        searcher().rewrite(built).visit(new ClauseCounter(maxClauses, maxClauses));
    }

    public void seqNosBetween(long first, long last) {
        filters.add(SeqNos.between(commit.reader, first, last));
    }

    public void seqNosIn(long[] seqNos) {
        filters.add(SeqNos.in(commit.reader, seqNos));
    }

    /** Lets `scan` leave out rows that are not in a sample. */
    public void sampled(String salt, String bound) {
        sample = new SampledRows(salt, bound);
    }

    /** Leaves out rows that cannot be among the first `count` by a field that has points. */
    public void nearEnd(String field, boolean highest, long count) throws IOException {
        for (long points = count + count / 4 + 16; ; points *= 8) {
            Query range = PointEnds.covering(commit.reader, field, highest, points);
            if (range == null) {
                return;
            }
            filters.add(range);
            if (countUpTo(count) >= count) {
                return;
            }
            filters.remove(filters.size() - 1);
            weight = null;
        }
    }

    public void useStatistics(String statistics) {
        searcher().use(statistics);
    }

    /** This shard's share of the statistics that scoring the query needs. */
    public String statistics() throws IOException {
        weight();
        return searcher().seen();
    }

    /** False only if no row matches; it visits no document. */
    public boolean canMatch() throws IOException {
        for (LeafReaderContext leaf : searcher().getIndexReader().leaves()) {
            if (weight().scorerSupplier(leaf) != null) {
                return true;
            }
        }
        return false;
    }

    public long countUpTo(long limit) throws IOException {
        if (selectsAll()) {
            return commit.rowCount();
        }
        long count = 0;
        for (LeafReaderContext leaf : searcher().getIndexReader().leaves()) {
            Scorer scorer = count < limit ? weight().scorer(leaf) : null;
            if (scorer != null) {
                FixedBitSet live = commit.rows(leaf.ord);
                Matches matches = new Matches(scorer);
                while (count < limit && matches.next(live) != DocIdSetIterator.NO_MORE_DOCS) {
                    count++;
                }
            }
        }
        return count;
    }

    /** Null where the segment has no match. */
    public SegmentScan scan(int segment) throws IOException {
        Scorer scorer = selectsAll() ? null : weight().scorer(searcher().getIndexReader().leaves().get(segment));
        if (scorer == null && !selectsAll()) {
            return null;
        }
        FixedBitSet rows = commit.rows(segment);
        if (sample != null && scorer.iterator().cost() * IDS_A_DOCUMENT > rows.length()) {
            rows = sample.among(commit.leaf(segment), rows);
        }
        return new SegmentScan(commit.leaf(segment), commit.docBase(segment), rows, scorer, scored);
    }

    /** A read of every row needs none. */
    private StatisticsSearcher searcher() {
        return searcher = searcher == null ? new StatisticsSearcher(commit.reader) : searcher;
    }

    private boolean selectsAll() {
        return query == null && filters.isEmpty() && !scored && sample == null;
    }

    @SuppressWarnings("deprecation") // MatchAllDocsQuery has a shared instance only in the latest Lucene
    private Weight weight() throws IOException {
        if (weight == null) {
            BooleanQuery.Builder all = new BooleanQuery.Builder();
            all.add(query == null ? new MatchAllDocsQuery() : query, scored ? Occur.MUST : Occur.FILTER);
            filters.forEach(filter -> all.add(filter, Occur.FILTER));
            ScoreMode mode = scored ? ScoreMode.COMPLETE : ScoreMode.COMPLETE_NO_SCORES;
            weight = searcher().createWeight(searcher().rewrite(all.build()), mode, 1f);
        }
        return weight;
    }
}
