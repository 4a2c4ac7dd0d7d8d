package shardflight;

import java.io.IOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.join.BitSetProducer;
import org.opensearch.cluster.metadata.IndexMetadata;
import org.opensearch.common.lucene.index.OpenSearchDirectoryReader;
import org.opensearch.common.regex.Regex;
import org.opensearch.common.settings.Settings;
import org.opensearch.common.util.BigArrays;
import org.opensearch.core.common.bytes.BytesReference;
import org.opensearch.core.index.shard.ShardId;
import org.opensearch.core.indices.breaker.NoneCircuitBreakerService;
import org.opensearch.core.xcontent.DeprecationHandler;
import org.opensearch.core.xcontent.MediaTypeRegistry;
import org.opensearch.core.xcontent.XContentParser;
import org.opensearch.index.IndexSettings;
import org.opensearch.index.fielddata.IndexFieldDataCache;
import org.opensearch.index.query.AbstractQueryBuilder;
import org.opensearch.index.query.QueryBuilder;
import org.opensearch.index.query.QueryShardContext;
import org.opensearch.index.query.Rewriteable;
import org.opensearch.index.similarity.SimilarityService;

/** An index's mappers, and the context in which OpenSearch builds its queries. */
final class OpenSearchModel implements Engine.Model {
    private static final int SETTINGS_KEPT = 256;

    // Building them costs more than translating a query.
    private final Map<String, IndexSettings> settingsOfIndex = new ConcurrentHashMap<>();
    private final ParentFilters parents = new ParentFilters();
    private final OpenSearchEngine engine;
    private final Settings settings;
    private final SimilarityService similarities;
    private final PartialMappers mappers;

    OpenSearchModel(OpenSearchEngine engine, String settingsJson, String mappingJson) throws IOException {
        this.engine = engine;
        settings = Settings.builder().loadFromSource(settingsJson, MediaTypeRegistry.JSON).build();
        IndexSettings shared = indexSettings("shared");
        similarities = new SimilarityService(shared, null, Map.of());
        mappers = new PartialMappers(engine, shared, similarities);
        mappers.load(mappingJson);
    }

    /** Nested and join queries insist on knowing a reader's shard. */
    @Override
    public DirectoryReader wrap(DirectoryReader reader, String index, int shard) throws IOException {
        return OpenSearchDirectoryReader.wrap(reader, new ShardId(index, IndexMetadata.INDEX_UUID_NA_VALUE, shard));
    }

    @Override
    public Query toQuery(IndexSearcher searcher, String index, int shard, String dsl, long now, boolean allowExpensive)
            throws IOException {
        if (settingsOfIndex.size() > SETTINGS_KEPT) {
            settingsOfIndex.clear();
        }
        IndexSettings own = settingsOfIndex.computeIfAbsent(index, this::indexSettings);
        searcher.setSimilarity(similarities.similarity(mappers));
        QueryShardContext context = new QueryShardContext(
                shard,
                own,
                BigArrays.NON_RECYCLING_INSTANCE,
                null,
                (type, name, lookup) -> type.fielddataBuilder(name, lookup)
                        .build(new IndexFieldDataCache.None(), new NoneCircuitBreakerService()),
                mappers,
                similarities,
                null,
                engine.parsers,
                engine.writeables,
                null,
                searcher,
                () -> now,
                null,
                pattern -> Regex.simpleMatch(pattern, index),
                () -> allowExpensive,
                null) {
            @Override
            public BitSetProducer bitsetFilter(Query filter) {
                return parents.of(filter);
            }
        };
        try (XContentParser parser = MediaTypeRegistry.JSON.xContent()
                .createParser(engine.parsers, DeprecationHandler.IGNORE_DEPRECATIONS, dsl)) {
            QueryBuilder builder = AbstractQueryBuilder.parseInnerQueryBuilder(parser);
            return context.toQuery(Rewriteable.rewrite(builder, context, true)).query();
        }
    }

    @Override
    public Engine.Deriver deriver() {
        mappers.requireAll();
        return (leaf, stored, docs) -> doc -> deriveSource(leaf, doc);
    }

    private byte[] deriveSource(LeafReader leaf, int doc) throws IOException {
        Object root = mappers.documentMapper().root();
        try {
            // By reflection, since 2.x has no such method.
            Object source = root.getClass().getMethod("deriveSource", LeafReader.class, int.class).invoke(root, leaf, doc);
            return BytesReference.toBytes((BytesReference) source);
        } catch (ReflectiveOperationException failure) {
            throw new IOException("_source cannot be derived", failure);
        }
    }

    private IndexSettings indexSettings(String index) {
        return new IndexSettings(IndexMetadata.builder(index).settings(settings).build(), engine.settings);
    }
}
