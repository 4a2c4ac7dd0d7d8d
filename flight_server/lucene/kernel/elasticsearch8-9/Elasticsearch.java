package shardflight;

import java.io.IOException;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import org.elasticsearch.TransportVersion;
import org.elasticsearch.common.logging.LogConfigurator;
import org.elasticsearch.index.IndexService;
import org.elasticsearch.index.IndexSettings;
import org.elasticsearch.index.fielddata.FieldDataContext;
import org.elasticsearch.index.fielddata.IndexFieldData;
import org.elasticsearch.index.fielddata.IndexFieldDataCache;
import org.elasticsearch.index.mapper.MappedFieldType;
import org.elasticsearch.index.mapper.MapperService;
import org.elasticsearch.index.query.AbstractQueryBuilder;
import org.elasticsearch.index.query.QueryBuilder;
import org.elasticsearch.indices.breaker.NoneCircuitBreakerService;
import org.elasticsearch.plugins.scanners.StablePluginsRegistry;
import org.elasticsearch.xcontent.DeprecationHandler;
import org.elasticsearch.xcontent.NamedXContentRegistry;
import org.elasticsearch.xcontent.XContentParser;
import org.elasticsearch.xcontent.XContentParserConfiguration;
import org.elasticsearch.xcontent.XContentType;

/** What is particular to Elasticsearch 8 and 9. */
final class Elasticsearch {
    private Elasticsearch() {}

    /** Its codecs cannot be loaded before this. */
    static void setUpLogging() {
        LogConfigurator.configureESLogging();
    }

    static List<Object> nodeParts(NamedXContentRegistry parsers) {
        return List.of(configuration(parsers), new StablePluginsRegistry());
    }

    /** Analyzers that are built to verify metadata would go without their synonyms. */
    static List<Object> indexParts(IndexSettings settings) {
        return List.of(IndexService.IndexCreationContext.RELOAD_ANALYZERS, settings.getMode().idFieldMapperWithoutFieldData());
    }

    static Arguments withFunctions(Arguments arguments) {
        BiFunction<MappedFieldType, FieldDataContext, IndexFieldData<?>> fieldData = (type, context) ->
                type.fielddataBuilder(context).build(new IndexFieldDataCache.None(), new NoneCircuitBreakerService());
        return arguments.with("BiFunction<MappedFieldType", fieldData)
                .with("Supplier<TransportVersion>", (Supplier<TransportVersion>) TransportVersion::current);
    }

    static QueryBuilder parseQuery(NamedXContentRegistry parsers, String dsl) throws IOException {
        try (XContentParser parser = XContentType.JSON.xContent().createParser(configuration(parsers), dsl)) {
            return AbstractQueryBuilder.parseTopLevelQuery(parser);
        }
    }

    static Engine.Deriver deriver(MapperService mappers, LeftOutFields leftOut) {
        if (mappers.mappingLookup().isSourceSynthetic()) {
            leftOut.refuse(path -> true);
        }
        return new SyntheticDocuments(mappers);
    }

    private static XContentParserConfiguration configuration(NamedXContentRegistry parsers) {
        return XContentParserConfiguration.EMPTY.withRegistry(parsers).withDeprecationHandler(DeprecationHandler.IGNORE_DEPRECATIONS);
    }
}
