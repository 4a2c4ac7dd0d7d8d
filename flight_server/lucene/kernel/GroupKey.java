package shardflight;

import java.io.IOException;
import org.apache.lucene.index.LeafReader;

/** A key of a GROUP BY. It gives each distinct value an id from 1, which holds in every segment. Null's is 0. */
interface GroupKey {
    /** Whether the segment's doc values can serve it. */
    boolean canRead(LeafReader leaf) throws IOException;

    void open(LeafReader leaf) throws IOException;

    /** Fills `ids` for the first `rows` of `docs`. True if one of them is null. */
    boolean read(int[] docs, int rows, int[] ids) throws IOException;

    /** One more than the highest id. */
    int count();

    /** The size of the distinct values. */
    long byteCount();

    /** Makes a column of the values of the ids from 1. */
    void write(Values out);

    /** Forgets every id. */
    void clear();
}
