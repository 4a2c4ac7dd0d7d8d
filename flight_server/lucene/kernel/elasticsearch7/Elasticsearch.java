package shardflight;

import java.io.IOException;
import java.util.List;
import java.util.function.Supplier;
import org.elasticsearch.common.TriFunction;
import org.elasticsearch.index.IndexSettings;
import org.elasticsearch.index.fielddata.IndexFieldData;
import org.elasticsearch.index.fielddata.IndexFieldDataCache;
import org.elasticsearch.index.mapper.MappedFieldType;
import org.elasticsearch.index.mapper.MapperService;
import org.elasticsearch.index.query.AbstractQueryBuilder;
import org.elasticsearch.index.query.QueryBuilder;
import org.elasticsearch.indices.breaker.NoneCircuitBreakerService;
import org.elasticsearch.search.lookup.SearchLookup;
import org.elasticsearch.xcontent.DeprecationHandler;
import org.elasticsearch.xcontent.NamedXContentRegistry;
import org.elasticsearch.xcontent.XContentParser;
import org.elasticsearch.xcontent.XContentType;

/** What is particular to Elasticsearch 7. */
final class Elasticsearch {
    private Elasticsearch() {}

    /** It logs straight to Log4j. */
    static void setUpLogging() {}

    static List<Object> nodeParts(NamedXContentRegistry parsers) {
        return List.of(parsers);
    }

    static List<Object> indexParts(IndexSettings settings) {
        return List.of();
    }

    static Arguments withFunctions(Arguments arguments) {
        TriFunction<MappedFieldType, String, Supplier<SearchLookup>, IndexFieldData<?>> fieldData = (type, index, lookup) ->
                type.fielddataBuilder(index, lookup).build(new IndexFieldDataCache.None(), new NoneCircuitBreakerService());
        return arguments.with("TriFunction<MappedFieldType", fieldData);
    }

    static QueryBuilder parseQuery(NamedXContentRegistry parsers, String dsl) throws IOException {
        try (XContentParser parser = XContentType.JSON.xContent().createParser(parsers, DeprecationHandler.IGNORE_DEPRECATIONS, dsl)) {
            return AbstractQueryBuilder.parseInnerQueryBuilder(parser);
        }
    }

    /** Every index stores its _source and its ids. */
    static Engine.Deriver deriver(MapperService mappers, LeftOutFields leftOut) {
        return Engine.Deriver.NONE;
    }
}
