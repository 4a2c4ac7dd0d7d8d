package shardflight;

import java.io.IOException;
import java.util.List;
import java.util.Set;
import org.apache.lucene.codecs.StoredFieldsReader;
import org.apache.lucene.index.FilterLeafReader;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.StoredFields;
import org.elasticsearch.common.bytes.BytesReference;
import org.elasticsearch.index.IndexMode;
import org.elasticsearch.index.IndexSettings;
import org.elasticsearch.index.fieldvisitor.LeafStoredFieldLoader;
import org.elasticsearch.index.fieldvisitor.StoredFieldLoader;
import org.elasticsearch.index.mapper.IdLoader;
import org.elasticsearch.index.mapper.MapperService;
import org.elasticsearch.index.mapper.SourceLoader;

/**
 * Has Elasticsearch's loaders rebuild what a node does not store: a synthetic _source, the vectors that are kept out
 * of a stored one, and the ids of a time series, which merges drop.
 */
final class SyntheticDocuments implements Engine.Deriver {
    private final SourceLoader sources;
    private final boolean isSynthetic;
    /** Null unless the index is a time series. */
    private final IdLoader ids;

    SyntheticDocuments(MapperService mappers) {
        sources = (SourceLoader) new Arguments().call(mappers.mappingLookup(), "newSourceLoader");
        isSynthetic = mappers.mappingLookup().isSourceSynthetic();
        boolean isTimeSeries = mappers.getIndexSettings().getMode() == IndexMode.TIME_SERIES;
        if (isTimeSeries && mappers.fieldType("_ts_routing_hash") == null) {
            throw new UnsupportedOperationException("the ids of a time series from before 8.13 cannot be rebuilt");
        }
        Arguments arguments = new Arguments().with("List<String>", List.of()).with("boolean", hasSyntheticIds(mappers.getIndexSettings()));
        ids = isTimeSeries ? (IdLoader) arguments.call(IdLoader.class, "createTsIdLoader") : null;
    }

    /** They are spelled in another way, and came with 9.3. */
    private static boolean hasSyntheticIds(IndexSettings settings) {
        try {
            return (boolean) new Arguments().call(settings, "useTimeSeriesSyntheticId");
        } catch (NoSuchMethodError earlierVersion) {
            return false;
        }
    }

    @Override
    public Engine.Derived<byte[]> sources(LeafReader leaf, StoredFieldsReader reader, int[] docs) throws IOException {
        if (sources == SourceLoader.FROM_STORED_SOURCE) {
            return null;
        }
        LeafStoredFieldLoader stored = loader(leaf, reader, !isSynthetic, sources.requiredStoredFields());
        SourceLoader.Leaf loader = sources.leaf(leaf, docs);
        return doc -> {
            stored.advanceTo(doc);
            return BytesReference.toBytes(loader.source(stored, doc).internalSourceRef());
        };
    }

    @Override
    public Engine.Derived<String> ids(LeafReader leaf, int[] docs) throws IOException {
        return ids == null ? null : ids.leaf(null, leaf, docs)::getId;
    }

    /** Left to itself it would decompress a whole block for each document, wherever one was deleted. */
    private static LeafStoredFieldLoader loader(LeafReader leaf, StoredFieldsReader reader, boolean source, Set<String> fields)
            throws IOException {
        LeafReader withReader = new FilterLeafReader(leaf) {
            @Override
            public StoredFields storedFields() {
                return reader;
            }

            @Override
            public CacheHelper getCoreCacheHelper() {
                return null;
            }

            @Override
            public CacheHelper getReaderCacheHelper() {
                return null;
            }
        };
        return StoredFieldLoader.create(source, fields).getLoader(withReader.getContext(), null);
    }
}
