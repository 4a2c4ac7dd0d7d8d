package shardflight;

import java.io.IOException;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.function.LongSupplier;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.Query;
import org.apache.lucene.search.join.BitSetProducer;
import org.elasticsearch.cluster.metadata.IndexMetadata;
import org.elasticsearch.common.Strings;
import org.elasticsearch.common.compress.CompressedXContent;
import org.elasticsearch.common.lucene.index.ElasticsearchDirectoryReader;
import org.elasticsearch.common.regex.Regex;
import org.elasticsearch.common.settings.Settings;
import org.elasticsearch.common.xcontent.XContentHelper;
import org.elasticsearch.index.IndexSettings;
import org.elasticsearch.index.mapper.MapperService;
import org.elasticsearch.index.query.SearchExecutionContext;
import org.elasticsearch.index.shard.ShardId;
import org.elasticsearch.index.similarity.SimilarityService;
import org.elasticsearch.script.Script;
import org.elasticsearch.script.ScriptCompiler;
import org.elasticsearch.script.ScriptContext;
import org.elasticsearch.xcontent.XContentFactory;
import org.elasticsearch.xcontent.XContentType;

/** An index's mappers, and the context in which Elasticsearch builds its queries. */
final class ElasticsearchModel implements Engine.Model {
    private static final int SETTINGS_KEPT = 256;
    private static final ScriptCompiler NO_SCRIPTS = new ScriptCompiler() {
        @Override
        public <T> T compile(Script script, ScriptContext<T> context) {
            throw new UnsupportedOperationException("the kernel runs no scripts");
        }
    };

    // Building them costs more than translating a query.
    private final Map<String, IndexSettings> settingsOfIndex = new ConcurrentHashMap<>();
    private final ParentFilters parents = new ParentFilters();
    private final Set<String> lackingTypes = new HashSet<>();
    private final ElasticsearchEngine engine;
    private final Settings settings;
    private final SimilarityService similarities;
    private final LeftOutFields leftOut;
    private final MapperService mappers;

    ElasticsearchModel(ElasticsearchEngine engine, String settingsJson, String mappingJson) throws IOException {
        this.engine = engine;
        settings = Settings.builder().loadFromSource(settingsJson, XContentType.JSON).build();
        IndexSettings shared = indexSettings("shared");
        similarities = new SimilarityService(shared, null, Map.of());
        Object analyzers = new Arguments(shared).with(Elasticsearch.indexParts(shared)).call(engine.analysis, "build");
        mappers = Elasticsearch.withFunctions(new Arguments(shared, analyzers, similarities, engine.mappers, NO_SCRIPTS))
                .with(Elasticsearch.nodeParts(engine.parsers))
                .with(Elasticsearch.indexParts(shared))
                .with("Supplier<SearchExecutionContext>", (Supplier<?>) () -> null)
                .with("BooleanSupplier", (BooleanSupplier) () -> false) // _id has no field data
                .with("Function<Query, BitSetProducer>", (Function<Query, BitSetProducer>) parents::of)
                .construct(MapperService.class);
        Map<String, Object> mapping = XContentHelper.convertToMap(XContentType.JSON.xContent(), mappingJson, true);
        Map<?, ?> root = (Map<?, ?>) mapping.get("_doc");
        root.remove("dynamic_templates"); // they bear only on writes, and one of a lacking type would be refused
        leftOut = new LeftOutFields(root, this::isKnown);
        String kept = Strings.toString(XContentFactory.jsonBuilder().map(mapping));
        mappers.merge("_doc", new CompressedXContent(kept), MapperService.MergeReason.MAPPING_RECOVERY);
    }

    /** Nested and join queries insist on knowing a reader's shard. */
    @Override
    public DirectoryReader wrap(DirectoryReader reader, String index, int shard) throws IOException {
        return ElasticsearchDirectoryReader.wrap(reader, new ShardId(index, IndexMetadata.INDEX_UUID_NA_VALUE, shard));
    }

    @Override
    public Query toQuery(IndexSearcher searcher, String index, int shard, String dsl, long now, boolean allowExpensive)
            throws IOException {
        if (settingsOfIndex.size() > SETTINGS_KEPT) {
            settingsOfIndex.clear();
        }
        IndexSettings own = settingsOfIndex.computeIfAbsent(index, this::indexSettings);
        searcher.setSimilarity(similarities.similarity(mappers::fieldType));
        SearchExecutionContext context = Elasticsearch
                .withFunctions(new Arguments(own, mappers, mappers.mappingLookup(), similarities, engine.writeables, searcher, NO_SCRIPTS))
                .with(Elasticsearch.nodeParts(engine.parsers))
                .with("int", shard)
                .with("LongSupplier", (LongSupplier) () -> now)
                .with("Predicate<String>", (Predicate<String>) pattern -> Regex.simpleMatch(pattern, index))
                .with("BooleanSupplier", (BooleanSupplier) () -> allowExpensive)
                .with("Map<String, Object>", Map.of()) // the request's runtime fields
                .construct(SearchExecutionContext.class);
        return new PartialContext(context).toQuery(Elasticsearch.parseQuery(engine.parsers, dsl)).query();
    }

    @Override
    public Engine.Deriver deriver() {
        // From 9.2 on, the vectors of such a field may be missing from the stored _source.
        if (lackingTypes.stream().anyMatch(type -> type.contains("vector"))) {
            leftOut.refuse(path -> true);
        }
        return Elasticsearch.deriver(mappers, leftOut);
    }

    private boolean isKnown(Map<?, ?> field) {
        String type = LeftOutFields.typeOf(field);
        boolean isKnown = mappers.parserContext().typeParser(type) != null && !field.containsKey("script");
        if (!isKnown) {
            lackingTypes.add(type);
        }
        return isKnown;
    }

    private IndexSettings indexSettings(String index) {
        return new IndexSettings(IndexMetadata.builder(index).settings(settings).build(), engine.settings);
    }

    /** A context that refuses the fields that were left out, which a query would take for unmapped. */
    private final class PartialContext extends SearchExecutionContext {
        PartialContext(SearchExecutionContext whole) {
            super(whole);
            setAllowedFields(name -> {
                leftOut.refuseName(name);
                refuseMetadata(name);
                return true;
            });
        }

        /** Modules add metadata fields too, such as _tier. */
        private void refuseMetadata(String pattern) {
            if (pattern.startsWith("_") && mappers.mappingLookup().getMatchingFieldNames(pattern).isEmpty()) {
                throw LeftOutFields.lacking(pattern);
            }
        }

        @Override
        public Set<String> getMatchingFieldNames(String pattern) {
            leftOut.refuse(path -> Regex.simpleMatch(pattern, path) || pattern.startsWith(path + "."));
            refuseMetadata(pattern);
            return super.getMatchingFieldNames(pattern);
        }

        @Override
        public BitSetProducer bitsetFilter(Query filter) {
            return parents.of(filter);
        }
    }
}
