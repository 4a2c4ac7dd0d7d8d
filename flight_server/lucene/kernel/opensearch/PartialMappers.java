package shardflight;

import java.io.IOException;
import java.util.Map;
import java.util.Set;
import org.opensearch.common.compress.CompressedXContent;
import org.opensearch.common.regex.Regex;
import org.opensearch.common.xcontent.XContentHelper;
import org.opensearch.core.common.bytes.BytesReference;
import org.opensearch.core.xcontent.MediaTypeRegistry;
import org.opensearch.index.IndexSettings;
import org.opensearch.index.mapper.MappedFieldType;
import org.opensearch.index.mapper.MapperService;
import org.opensearch.index.similarity.SimilarityService;

/** A mapping without its {@link LeftOutFields}. */
final class PartialMappers extends MapperService {
    private final Set<String> knownTypes;
    private LeftOutFields leftOut;

    PartialMappers(OpenSearchEngine engine, IndexSettings settings, SimilarityService similarities) throws IOException {
        super(settings, engine.analysis.build(settings), engine.parsers, similarities, engine.mappers, () -> null, () -> true, null);
        knownTypes = engine.mappers.getMapperParsers().keySet();
    }

    /** Comes once. `json` has the mapping under the key _doc. */
    void load(String json) throws IOException {
        Map<String, Object> mapping = XContentHelper.convertToMap(MediaTypeRegistry.JSON.xContent(), json, true);
        leftOut = new LeftOutFields((Map<?, ?>) mapping.get("_doc"), field -> knownTypes.contains(LeftOutFields.typeOf(field)));
        CompressedXContent kept = leftOut.isEmpty()
                ? new CompressedXContent(json) : new CompressedXContent(BytesReference.bytes(MediaTypeRegistry.JSON.contentBuilder().map(mapping)));
        merge("_doc", kept, MergeReason.MAPPING_RECOVERY);
    }

    /** For what needs every field. */
    void requireAll() {
        leftOut.refuse(path -> true);
    }

    @Override
    public MappedFieldType fieldType(String name) {
        leftOut.refuseName(name);
        return super.fieldType(name);
    }

    @Override
    public Set<String> simpleMatchToFullName(String pattern) {
        leftOut.refuse(path -> Regex.simpleMatch(pattern, path) || pattern.startsWith(path + "."));
        return super.simpleMatchToFullName(pattern);
    }
}
