package shardflight;

import org.apache.lucene.document.LongPoint;
import org.apache.lucene.document.NumericDocValuesField;
import org.apache.lucene.index.FieldInfo;
import org.apache.lucene.index.IndexReader;
import org.apache.lucene.search.Query;

/** Queries on _seq_no. Elasticsearch gives it no points in logsdb and time-series indexes, where a query on them finds nothing. */
final class SeqNos {
    private SeqNos() {}

    static Query between(IndexReader reader, long first, long last) {
        return havePoints(reader)
                ? LongPoint.newRangeQuery(ShardCommit.SEQ_NO, first, last)
                : NumericDocValuesField.newSlowRangeQuery(ShardCommit.SEQ_NO, first, last);
    }

    static Query in(IndexReader reader, long[] seqNos) {
        return havePoints(reader) ? LongPoint.newSetQuery(ShardCommit.SEQ_NO, seqNos) : Lucene.docValuesIn(ShardCommit.SEQ_NO, seqNos);
    }

    private static boolean havePoints(IndexReader reader) {
        return reader.leaves().stream().allMatch(leaf -> {
            FieldInfo field = leaf.reader().getFieldInfos().fieldInfo(ShardCommit.SEQ_NO);
            return field == null || field.getPointDimensionCount() > 0;
        });
    }
}
