package shardflight;

import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.opensearch.common.network.InetAddresses;
import org.opensearch.common.settings.Settings;
import org.opensearch.common.xcontent.XContentHelper;
import org.opensearch.core.common.bytes.BytesArray;
import org.opensearch.core.common.bytes.BytesReference;
import org.opensearch.core.common.io.stream.NamedWriteableRegistry;
import org.opensearch.core.compress.Compressor;
import org.opensearch.core.compress.CompressorRegistry;
import org.opensearch.core.xcontent.MediaTypeRegistry;
import org.opensearch.core.xcontent.NamedXContentRegistry;
import org.opensearch.env.Environment;
import org.opensearch.index.analysis.AnalysisRegistry;
import org.opensearch.index.mapper.Uid;
import org.opensearch.indices.IndicesModule;
import org.opensearch.indices.analysis.AnalysisModule;
import org.opensearch.indices.mapper.MapperRegistry;
import org.opensearch.plugins.AnalysisPlugin;
import org.opensearch.plugins.MapperPlugin;
import org.opensearch.plugins.SearchPlugin;
import org.opensearch.search.SearchModule;

/** OpenSearch's own code, run outside a node. */
final class OpenSearchEngine implements Engine {
    Settings settings;
    NamedXContentRegistry parsers;
    NamedWriteableRegistry writeables;
    AnalysisRegistry analysis;
    MapperRegistry mappers;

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
        Compressor compressor = CompressorRegistry.compressor(source);
        if (compressor != null) {
            try (InputStream plain = compressor.threadLocalInputStream(source.streamInput())) {
                source = new BytesArray(plain.readAllBytes());
            }
        }
        return Engine.isJson(source.get(0))
                ? BytesReference.toBytes(source)
                : XContentHelper.convertToJson(source, false, MediaTypeRegistry.xContentType(source)).getBytes(StandardCharsets.UTF_8);
    }

    @Override
    public Model model(String settingsJson, String mappingJson) throws IOException {
        return new OpenSearchModel(this, settingsJson, mappingJson);
    }

    @Override
    public void start(String home, String config, String[] pluginClasses, String[] mapperClasses)
            throws IOException, ReflectiveOperationException {
        settings = Settings.builder().put("path.home", home).put("node.name", "shardflight").build();
        List<Object> plugins = instances(pluginClasses);
        SearchModule search = new SearchModule(settings, only(plugins, SearchPlugin.class));
        parsers = new NamedXContentRegistry(search.getNamedXContents());
        writeables = new NamedWriteableRegistry(search.getNamedWriteables());
        Environment environment = new Environment(settings, Path.of(config));
        analysis = new AnalysisModule(environment, only(plugins, AnalysisPlugin.class)).getAnalysisRegistry();
        plugins.addAll(instances(mapperClasses));
        mappers = new IndicesModule(only(plugins, MapperPlugin.class)).getMapperRegistry();
    }

    private static List<Object> instances(String[] classes) throws ReflectiveOperationException {
        List<Object> plugins = new ArrayList<>();
        for (String name : classes) {
            plugins.add(Class.forName(name).getConstructor().newInstance());
        }
        return plugins;
    }

    private static <T> List<T> only(List<Object> plugins, Class<T> kind) {
        return plugins.stream().filter(kind::isInstance).map(kind::cast).toList();
    }
}
