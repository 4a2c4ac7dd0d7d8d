package shardflight;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.join.BitSetProducer;
import org.apache.lucene.search.join.QueryBitSetProducer;

/** The parents of each nested level of one mapping. A segment's are found once, and kept for as long as it is open. */
final class ParentFilters {
    private final Map<Query, BitSetProducer> producers = new ConcurrentHashMap<>();

    BitSetProducer of(Query parents) {
        return producers.computeIfAbsent(parents, QueryBitSetProducer::new);
    }
}
