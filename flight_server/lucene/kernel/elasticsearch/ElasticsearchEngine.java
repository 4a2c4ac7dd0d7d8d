package shardflight;

import java.io.IOException;
import java.net.InetAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.elasticsearch.common.bytes.BytesArray;
import org.elasticsearch.common.bytes.BytesReference;
import org.elasticsearch.common.compress.CompressorFactory;
import org.elasticsearch.common.io.stream.NamedWriteableRegistry;
import org.elasticsearch.common.network.InetAddresses;
import org.elasticsearch.common.settings.Settings;
import org.elasticsearch.common.xcontent.XContentHelper;
import org.elasticsearch.env.Environment;
import org.elasticsearch.index.analysis.AnalysisRegistry;
import org.elasticsearch.index.mapper.MapperRegistry;
import org.elasticsearch.index.mapper.Uid;
import org.elasticsearch.indices.IndicesModule;
import org.elasticsearch.indices.analysis.AnalysisModule;
import org.elasticsearch.plugins.AnalysisPlugin;
import org.elasticsearch.plugins.MapperPlugin;
import org.elasticsearch.plugins.SearchPlugin;
import org.elasticsearch.search.SearchModule;
import org.elasticsearch.xcontent.NamedXContentRegistry;

/** Elasticsearch's own code, run outside a node. */
final class ElasticsearchEngine implements Engine {
    /** Its hits depend on the request's size and on the node's very segments. */
    private static final String APPROXIMATE_QUERY = "knn";

    Settings settings;
    NamedXContentRegistry parsers;
    NamedWriteableRegistry writeables;
    AnalysisRegistry analysis;
    MapperRegistry mappers;

    ElasticsearchEngine() {
        Elasticsearch.setUpLogging();
    }

    @Override
    public String decodeId(byte[] stored) {
        return Uid.decodeId(stored);
    }

    @Override
    public String formatAddress(InetAddress address) {
        return InetAddresses.toAddrString(address);
    }

    @Override
    @SuppressWarnings("deprecation") // the node has no other way to tell the format of a stored _source
    public byte[] asJson(byte[] stored) throws IOException {
        BytesReference source = new BytesArray(stored);
        if (CompressorFactory.COMPRESSOR.isCompressed(source)) {
            source = CompressorFactory.COMPRESSOR.uncompress(source);
        }
        return Engine.isJson(source.get(0))
                ? BytesReference.toBytes(source)
                : XContentHelper.convertToJson(source, false, XContentHelper.xContentType(source)).getBytes(StandardCharsets.UTF_8);
    }

    @Override
    public Model model(String settingsJson, String mappingJson) throws IOException {
        return new ElasticsearchModel(this, settingsJson, mappingJson);
    }

    @Override
    public void start(String home, String config, String[] pluginClasses, String[] mapperClasses) {
        settings = Settings.builder().put("path.home", home).put("node.name", "shardflight").build();
        List<Object> plugins = instances(pluginClasses);
        SearchModule search = new Arguments(settings, only(plugins, SearchPlugin.class))
                .with("boolean", false) // it is no transport client
                .construct(SearchModule.class);
        parsers = new NamedXContentRegistry(
                search.getNamedXContents().stream().filter(each -> !each.name.getPreferredName().equals(APPROXIMATE_QUERY)).toList());
        writeables = new NamedWriteableRegistry(search.getNamedWriteables());
        analysis = new Arguments(new Environment(settings, Path.of(config)), only(plugins, AnalysisPlugin.class))
                .with(Elasticsearch.nodeParts(parsers)).construct(AnalysisModule.class).getAnalysisRegistry();
        plugins.addAll(instances(mapperClasses));
        mappers = new Arguments(only(plugins, MapperPlugin.class)).construct(IndicesModule.class).getMapperRegistry();
    }

    /** A plugin that cannot live outside a node is left out, and what needs it is then left to the node. */
    private List<Object> instances(String[] classes) {
        List<Object> plugins = new ArrayList<>();
        for (String name : classes) {
            try {
                Object plugin = new Arguments(settings).construct(Class.forName(name));
                if (plugin instanceof MapperPlugin types) {
                    types.getMappers();
                }
                plugins.add(plugin);
            } catch (ClassNotFoundException | RuntimeException | LinkageError needsNode) {
                continue;
            }
        }
        return plugins;
    }

    private static <T> List<T> only(List<Object> plugins, Class<T> kind) {
        return plugins.stream().filter(kind::isInstance).map(kind::cast).toList();
    }
}
